"""Steps 5 to 9 of YOLO-World's labelling: relabel, rescore, suppress, filter the boxes, filter the image."""

import math
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from labelmill.settings.ground import NMS_IOU, BoxDecideSettings
from labelmill.storage.boxes import area, intersection, iou
from labelmill.storage.cache import Row
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record, Verdict
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.phrases import Queries
from labelmill.tasks.ground.scores import ScoreBoxes
from labelmill.tasks.ground.setup import GroundSetup
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.results import Results

OVERLAPS = "overlaps a better box of its phrase"
NESTED = "holds or lies in a better box of its phrase"
MISMATCH = "the caption does not match the image"
NO_BOX = "no box was found for its phrases"
_NESTED_FRACTION = 0.8
_SMALL_FRACTION = 0.03  # of the image; smaller boxes are placed less well than their confidence says


class _Box(NamedTuple):
    score: float
    corners: list[float]
    phrase: int
    match: float  # the scorer's, on the chosen scale


def ground_decider(setup: GroundSetup, classes: list[str], *stages: Results | None) -> Decider:
    columns = ["phrases", *dict(FindBoxes.columns), *dict(ScoreBoxes.columns)]
    indices = {name: index for index, name in enumerate(classes)}
    deciding = partial(decide, setup.decide, setup.queries, indices)
    decider = Decider(stages, columns, deciding, classes, {}, setup.decide.threshold, boxes=True, label_threshold=0.0)
    return replace(decider, listed=setup.queries.fixed)


def decide(settings: BoxDecideSettings, queries: Queries, indices: dict[str, int], sample: Sample, row: Row) -> Verdict:
    phrases = queries.of(sample, row)
    if not phrases or not row["corners"]:
        return Verdict(reason=NO_BOX if phrases else queries.why_none(sample))
    threshold = settings.threshold or 0
    verdict, matches = Verdict(), []
    survivors: dict[int, list[list[float]]] = {}
    for box in sorted(_rescored(settings, row), reverse=True):
        phrase, better = phrases[box.phrase], survivors.setdefault(box.phrase, [])
        span = None if phrase["start"] is None else [phrase["start"], phrase["end"]]
        region: Record = {"name": phrase["text"], "index": indices[phrase["text"]], "score": box.score}
        region |= {"box": [round(value, 2) for value in box.corners], "span": span}
        reason = _suppressed(settings, box.corners, better) if threshold else None
        if reason is None:
            better.append(box.corners)
        if reason or box.score < threshold:
            verdict.dropped.append(region | {"reason": reason or UNDER_THRESHOLD})
        else:
            verdict.regions.append(region | {"mask": None})
            matches.append(box.match)

    if threshold and queries.from_captions and not _image_passes(settings, row, matches):
        everything = [*verdict.regions, *verdict.dropped]
        return Verdict(dropped=[region | {"reason": MISMATCH} for region in everything], reason=MISMATCH)
    for region in verdict.regions:
        if all(label["index"] != region["index"] for label in verdict.labels):
            verdict.labels.append({name: region[name] for name in ("name", "index", "score")} | {"source": "region"})
    verdict.reason = None if verdict.regions else "no box reached the threshold"
    return verdict


def _rescored(settings: BoxDecideSettings, row: Row) -> list[_Box]:
    """Each box with its score: the square root of the detector's confidence times the scorer's match."""
    scale = "similarities" if settings.formulas == "paper" else "ranks"
    phrases = row["best_phrases" if settings.relabel else "box_phrases"]
    matches = row[f"best_{scale}" if settings.relabel else scale]
    best = {phrase: confidence for confidence, phrase in sorted(zip(row["confidences"], phrases))}
    boxes = []
    for corners, confidence, phrase, match in zip(row["corners"], row["confidences"], phrases, matches):
        if settings.relative and confidence:
            smallness = min(1, area(corners) / (_SMALL_FRACTION * row["width"] * row["height"]))
            confidence *= confidence / best[phrase] * smallness**0.2
        score = confidence if settings.formulas == "confidence" else math.sqrt(confidence * max(match, 0))
        boxes.append(_Box(round(score, 4), corners, phrase, max(match, 0)))
    return boxes


def _suppressed(settings: BoxDecideSettings, box: list[float], better: list[list[float]]) -> str | None:
    limit = NMS_IOU if settings.nms_iou is None else settings.nms_iou
    if any(iou(box, other) > limit for other in better):
        return OVERLAPS
    nested = (intersection(box, other) > _NESTED_FRACTION * min(area(box), area(other)) for other in better)
    return NESTED if settings.relative and any(nested) else None


def _image_passes(settings: BoxDecideSettings, row: Row, matches: list[float]) -> bool:
    """Whether the caption matches the image. With ranks, kept boxes all match near 1, so they are not counted."""
    if not settings.image_threshold:
        return True
    if settings.formulas != "paper":
        return bool(row["image_rank"] > settings.image_threshold)
    return not matches or math.sqrt(max(row["image_similarity"], 0) * fmean(matches)) > settings.image_threshold
