"""Score a dataset's boxes against COCO instances."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.boxes import iou
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record
from labelmill.storage.sources.coco import is_crowd
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, Figures, ratio, shown
from labelmill.tasks.metrics.names import read_instances, words_of
from labelmill.tasks.metrics.truth import image_finder, unmatched

_RIGHT_IOU = 0.5
_CURVE = [step / 20 for step in range(1, 20)]


class Scored(NamedTuple):
    score: float
    right: bool
    mention: tuple[str, str] | None  # the image and class that it finds, if the caption names that class
    reason: str | None  # why it was dropped


def score_boxes(dataset: Dataset, request: EvaluationRequest) -> tuple[list[Scored], int, int]:
    """Every stored box whose phrase names a class; how many classes are mentioned and present; how many images."""
    url, (coco, name_of) = files.absolute(request.truth), read_instances(request)
    find, ignored = image_finder(coco), {None, *request.ignore}
    phrases = dataset.index["lineage"]["settings"]["phrases"]
    from_captions = not (phrases["fixed"] or phrases["file"] or phrases["from_labels"])
    sought = {name_of(words_of(phrase)) for phrase in dataset.classes}
    boxes, mentions, images = [], 0, 0
    for row in chain(dataset.annotations(), dataset.declined()):
        if (image := find(row["id"])) is None:
            continue
        true_boxes: dict[str | None, list[list[float]]] = {}
        for annotation in image.annotations:
            true_boxes.setdefault(coco.category(annotation), []).extend(_corners(url, annotation, image.fields, row))
        captions = map(words_of, row["captions"] if phrases.get("every_caption") else row["captions"][:1])
        endings = (words[: end + 1] for words in captions for end in range(len(words)))
        named = set(map(name_of, endings)) if from_captions else sought
        mentioned = (named & true_boxes.keys()) - ignored
        mentions, images = mentions + len(mentioned), images + 1
        for box in (*row["regions"], *row["dropped"]):
            if (name := name_of(words_of(box["name"]))) and name not in ignored:
                right = any(iou(box["box"], true) >= _RIGHT_IOU for true in true_boxes.get(name, ()))
                mention = (row["id"], name) if name in mentioned else None
                boxes.append(Scored(box["score"], right, mention, box.get("reason")))
    if not images:
        raise unmatched(url, dataset.folder)
    return boxes, mentions, images


def precision_and_recall(boxes: list[Scored], mentions: int) -> Figures:
    found = {box.mention for box in boxes if box.right and box.mention}
    right = sum(box.right for box in boxes)
    return {"boxes": len(boxes), "precision": ratio(right, len(boxes)), "recall": ratio(len(found), mentions)}


def evaluate_boxes(dataset: Dataset, request: EvaluationRequest) -> Evaluation:
    """Precision and recall of the kept boxes, and at other thresholds. Rejected images count towards recall."""
    boxes, mentions, images = score_boxes(dataset, request)

    def at(least: float) -> Figures:
        passing = [box for box in boxes if box.score >= least and box.reason in (None, UNDER_THRESHOLD)]
        return {"threshold": least, **precision_and_recall(passing, mentions)}

    kept = precision_and_recall([box for box in boxes if box.reason is None], mentions)
    chosen = kept if request.threshold is None else at(request.threshold)
    figures = {"images": images, "mentions": mentions, **chosen, "curve": [*map(at, _CURVE)]}
    return Evaluation(figures, _lines(figures))


def _lines(figures: Figures) -> list[str]:
    curve = [point for point in figures["curve"] if point["boxes"]]
    return [
        f"Images scored, rejected ones included: {figures['images']:,}",
        f"Boxes whose phrase names a class: {figures['boxes']:,}",
        f"  precision  {shown(figures['precision'])}",
        f"  recall     {shown(figures['recall'])}  of {figures['mentions']:,} classes that are named and present",
        "decide.threshold    boxes  precision  recall",
        *(f"{p['threshold']:16.2f} {p['boxes']:8,} {shown(p['precision']):>10} {shown(p['recall']):>7}" for p in curve),
    ]


def _corners(url: str, annotation: Record, image: Record, row: Record) -> Iterator[list[float]]:
    """A true box in the dataset's pixels, which differ if its images were resized. A crowd gives none."""
    try:
        left, top, width, height = map(float, annotation["bbox"])
        across, down = ((row[side] or 1) / float(image.get(side) or row[side] or 1) for side in ("width", "height"))
    except (KeyError, TypeError, ValueError):
        raise LabelmillError(f"{url}: an object of {image['file_name']} lacks a bbox of four numbers.") from None
    if not is_crowd(annotation):
        yield [left * across, top * down, (left + width) * across, (top + height) * down]
