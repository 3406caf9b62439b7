"""Label maps from a dataset's labeler, in the layout of ReLabel's."""

import io
import re
from collections.abc import Iterator

import torch
from torch.nn import functional as F
from tqdm import tqdm

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.exports.replacing import replace_folder
from labelmill.storage.label_maps import map_path
from labelmill.tasks.relabel.tools.region_classifier import RegionClassifier

_SIDE, _TOP, _BATCH = 15, 5, 8


def export_label_maps(dataset: Dataset, output: str) -> None:
    owners: dict[str, str] = {}
    for row in dataset.annotations(["id"]):
        if (other := owners.setdefault(map_path(row["id"]), row["id"])) != row["id"]:
            raise LabelmillError(f"{other} and {row['id']} would share one file in ReLabel's layout. Rename one.")
    classifier = RegionClassifier(dataset)
    replace_folder(output, lambda: _maps(dataset, classifier), re.compile(r".*\.pt"), remove_others=False)


def _maps(dataset: Dataset, classifier: RegionClassifier) -> Iterator[tuple[str, bytes]]:
    prepared = files.prefetch_map(lambda pair: (classifier.prepare(pair[0]), pair[1]["id"]), dataset, 2, window=_BATCH)
    for batch in files.chunked(tqdm(prepared, "Label maps", len(dataset), unit=" images", disable=None), _BATCH):
        for cells, (_, name) in zip(classifier.cells([picture for picture, _ in batch]), batch):
            pooled = F.interpolate(cells.permute(2, 0, 1)[None], _SIDE, mode="bilinear", antialias=True)[0]
            judged = classifier.judge(pooled.flatten(1).T, name)
            best = judged.topk(min(_TOP, judged.shape[1]))
            # Readers give every other class a logit of 0, so ours are shifted to leave those their true share.
            rest = (1 - best.values.exp().sum(1, keepdim=True)).clamp(min=1e-6) / max(1, judged.shape[1] - _TOP)
            file = io.BytesIO()
            top = torch.stack([best.values - rest.log(), best.indices])
            torch.save(top.mT.unflatten(2, (_SIDE, _SIDE)).contiguous(), file)
            yield map_path(name), file.getvalue()
