"""Score a dataset's tags against COCO instances, or any classes in that format."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from labelmill.errors import LabelmillError
from labelmill.storage.dataset import Dataset
from labelmill.storage.samples import UNDER_THRESHOLD
from labelmill.tasks.evaluation.boxes import read_instances, words_of
from labelmill.tasks.evaluation.rankings import mean_ap, score_rankings
from labelmill.tasks.evaluation.truth import image_finder


def evaluate_tags(
    dataset: Dataset, truth_path: str, threshold: float | None, ignore: Iterable[str], aliases_path: str | None
) -> dict[str, Any]:
    """A tag counts as the class that its last words name. The mAP also ranks the tags that the threshold dropped."""
    coco, name_of = read_instances(truth_path, aliases_path, ignore)
    names = [name for name in dict.fromkeys(coco.categories.values()) if name not in ignore]
    columns = [names.index(name) if (name := name_of(words_of(tag))) in names else None for tag in dataset.classes]
    find, rows = image_finder(coco), []
    for row in dataset.annotations(["id", "labels", "dropped"]):
        if image := find(row["id"]):
            kept, ranked = np.zeros((2, len(names)))
            for tag in (*row["labels"], *row["dropped"]):
                if (column := columns[tag["index"]]) is not None:
                    kept[column] = max(kept[column], "reason" not in tag)
                    ranked[column] = max(ranked[column], tag["score"] if _is_ranked(dataset, tag) else 0)
            rows.append((kept, ranked, np.isin(names, [coco.category(one) or "" for one in image.annotations])))
    if not rows:
        raise LabelmillError(
            f"{truth_path} knows none of the images of {dataset.folder}. They are matched by file name."
        )
    kept, ranked, truths = map(np.stack, zip(*rows))
    figures = score_rankings(kept, truths, 1) if threshold is None else score_rankings(ranked, truths, threshold)
    return {"images": len(rows)} | figures | {"mAP": mean_ap(ranked, truths)}


def _is_ranked(dataset: Dataset, tag: dict[str, Any]) -> bool:
    """The paper's rules remove a tag whatever its score."""
    by_score = dataset.index["lineage"]["settings"]["clean"]["formulas"] == "evidence"
    return by_score or tag.get("reason") in (None, UNDER_THRESHOLD)
