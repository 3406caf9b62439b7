"""The label strategies: from classified masks to an image's labels and regions."""

from functools import partial
from typing import Any

from labelmill.settings.relabel import DecideSettings
from labelmill.storage import masks
from labelmill.storage.cache import Row
from labelmill.storage.samples import UNDER_THRESHOLD, Sample, Verdict
from labelmill.tasks.classes import Classes
from labelmill.tasks.deciding import Decider
from labelmill.tasks.relabel.naming import NameMasks
from labelmill.tasks.staging import Results

_DEFAULT_THRESHOLD = {"soft": 0.1, "hard": 0.5}


def relabel_decider(settings: DecideSettings, classes: Classes, *stages: Results | None) -> Decider:
    columns = ["masks", *(name for name, _ in NameMasks.columns)]
    return Decider(stages, columns, partial(decide, settings, classes), classes.names, classes.indices)


def decide(settings: DecideSettings, classes: Classes, sample: Sample, row: Row) -> Verdict:
    threshold = _DEFAULT_THRESHOLD[settings.strategy] if settings.threshold is None else settings.threshold
    verdict = Verdict()
    labels: dict[int, dict[str, Any]] = {}

    def add_label(index: int, score: float, source: str) -> None:
        score = 1.0 if settings.strategy == "hard" else round(score, 4)
        if index not in labels or score > labels[index]["score"]:
            labels[index] = {"name": classes.names[index], "index": index, "score": score, "source": source}

    if settings.add == "original":
        add_label(classes.index_of(sample), 1.0, "original")
    elif settings.add == "predicted":
        add_label(row["predicted_class"], row["predicted_score"], "predicted")
    found = zip(row["mask_scores"], row["mask_classes"], row["masks"], row["mask_repeats"])
    for score, index, counts, repeats in sorted(found, reverse=True):
        mask = {"size": [row["height"], row["width"]], "counts": counts}
        region = {
            "name": classes.names[index],
            "index": index,
            "score": round(score, 4),
            "box": masks.bounding_box(mask),
        }
        if region["score"] < threshold:
            verdict.dropped.append(region | {"reason": UNDER_THRESHOLD})
        elif repeats and threshold > 0:
            verdict.dropped.append(region | {"reason": "repeats a better mask"})
        else:
            verdict.regions.append(region | {"mask": mask, "span": None})
            add_label(index, score, "region")
    verdict.labels = sorted(labels.values(), key=lambda label: -label["score"])
    return verdict
