"""The official RAM checkpoint, with its lists of tags and thresholds, as a model of ours."""

from dataclasses import asdict

import torch
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.ram.importing import import_tagger
from labelmill.models.shared.saving import prefixed
from labelmill.models.tags.prompts import TEMPLATES
from labelmill.settings.ram import OPENAI_CLIP_16, TaggerSettings
from labelmill.storage.model_file import ModelMetadata
from labelmill.storage.sources.class_names import read_lines
from labelmill.storage.sources.name_lists import read_class_names
from labelmill.tasks.train.ram.setup import KIND

_THRESHOLD, _OPEN_THRESHOLD = 0.68, 0.5


def imported_tagger(
    weights: dict[str, Tensor], tags: str | None, thresholds: str | None
) -> tuple[dict[str, Tensor], ModelMetadata]:
    network, queries = import_tagger(weights)
    if tags is None:
        raise LabelmillError("RAM's weights do not name their tags. Add --tags ram_tag_list.txt.")
    names = read_class_names(tags, "utf-8-sig")
    lines = read_lines(thresholds, "utf-8-sig") if thresholds else [str(_THRESHOLD)] * len(queries)
    for file, listed in ((tags, names), (thresholds, lines)):
        if len(listed) != len(queries) or not all(listed):
            raise LabelmillError(f"It has {len(queries):,} tags, and {file} has {sum(map(bool, listed)):,} lines.")
    try:
        values = torch.tensor([float(line) for line in lines])
    except ValueError as error:
        raise LabelmillError(f"{thresholds} must hold one number per line: {error}.") from None
    if not ((values >= 0) & (values <= 1)).all():
        raise LabelmillError(f"The thresholds in {thresholds} must lie between 0 and 1.")
    metadata: ModelMetadata = {
        "kind": KIND,
        "architecture": asdict(network.architecture),
        "classes": names,
        "scorer": {"name": OPENAI_CLIP_16, "revision": None},
        "templates": len(TEMPLATES),
        "tokenizer": TaggerSettings().tokenizer,
        "open_threshold": _OPEN_THRESHOLD,
    }
    return prefixed("model", network.state_dict()) | {"queries": queries, "thresholds": values}, metadata
