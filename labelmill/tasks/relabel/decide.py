"""The label strategies: from classified masks to an image's labels and regions."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from labelmill.settings.relabel import DecideSettings, RelabelSettings
from labelmill.storage import masks
from labelmill.storage.cache import Row
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record, Verdict
from labelmill.storage.plan import read_samples
from labelmill.storage.samples import Sample
from labelmill.tasks.pipeline.classes import Classes
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.relabel.ambiguity import Ambiguity, count_partners
from labelmill.tasks.relabel.names import NameMasks
from labelmill.tasks.relabel.report import SuspectGallery
from labelmill.tasks.review.calibration import UNCHANGED, Curve
from labelmill.tasks.run import Run

_FIELDS = [("suspicion", pa.float64()), ("likelier_label", pa.string())]
_DEFAULT_THRESHOLD = {"soft": 0.1, "hard": 0.5}


def relabel_decider(run: Run[RelabelSettings], classes: Classes, *stages: Results | None) -> Decider:
    settings, columns = run.settings.decide, ["masks", *dict(NameMasks.columns)]
    ids = (sample.id for shard in run.plan.shards for sample in read_samples(run.plan.url(shard)))
    ambiguity = count_partners(settings.pairs, classes.names, ids) if settings.pairs else None
    if ambiguity:
        run.note(f"{settings.pairs} gives {len(ambiguity.partners):,} classes a partner, without the source's images.")
    deciding, threshold = partial(decide, settings, classes, ambiguity=ambiguity), _threshold(settings)
    names, indices = classes.names, classes.indices
    decider = Decider(stages, columns, deciding, names, indices, threshold, section=SuspectGallery(), fields=_FIELDS)
    return replace(decider, calibrates=run.settings.labeler.calibrate)


def _threshold(settings: DecideSettings) -> float:
    return _DEFAULT_THRESHOLD[settings.strategy] if settings.threshold is None else settings.threshold


def decide(
    settings: DecideSettings,
    classes: Classes,
    sample: Sample,
    row: Row,
    ambiguity: Ambiguity | None = None,
    curve: Curve = UNCHANGED,
) -> Verdict:
    threshold, verdict = _threshold(settings), Verdict()
    labels: dict[int, Record] = {}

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
        if settings.add != "original" or index != classes.index_of(sample):  # the answers are about added labels
            score = curve(score)
        mask = {"size": [row["height"], row["width"]], "counts": counts}
        box = masks.bounding_box(mask)
        region = {"name": classes.names[index], "index": index, "score": round(score, 4), "box": box}
        if region["score"] < threshold:
            verdict.dropped.append(region | {"reason": UNDER_THRESHOLD})
        elif repeats and threshold > 0:
            verdict.dropped.append(region | {"reason": "repeats a better mask"})
        else:
            verdict.regions.append(region | {"mask": mask, "span": None})
            add_label(index, score, "region")
    likely = dict(zip(row["likely_classes"], row["likely_scores"]))
    if ambiguity:
        scores = {index: label["score"] for index, label in labels.items()}
        paired = ambiguity.propagated(scores) if settings.pairing == "propagate" else ambiguity.passing(scores, likely)
        for index, score in paired.items():
            if score >= threshold:
                add_label(index, score, "pair")
    likeliest = row["likely_classes"][0]
    likelier = None if likeliest == classes.index_of(sample) else classes.names[likeliest]
    verdict.fields = {"suspicion": round(row["suspicion"], 4), "likelier_label": likelier}
    verdict.labels = sorted(labels.values(), key=lambda label: -label["score"])
    return verdict
