"""Score a dataset's boxes against COCO instances."""

import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.boxes import iou
from labelmill.storage.coco import Coco, check_instances, is_crowd, parse_coco, read_json
from labelmill.storage.dataset import Dataset
from labelmill.storage.samples import UNDER_THRESHOLD
from labelmill.tasks.evaluation.labels import ratio, shown
from labelmill.tasks.evaluation.truth import image_finder

_RIGHT_IOU = 0.5
_CURVE = [step / 20 for step in range(1, 20)]


class Scored(NamedTuple):
    score: float
    right: bool
    mention: tuple[str, str] | None  # the image and class that it finds, if the caption names that class
    reason: str | None  # why it was dropped


class Namer:
    """A phrase names the class that its last two words do, or else its last word, in the singular or the plural."""

    def __init__(self, classes: Iterable[str], aliases: dict[str, str]) -> None:
        self._classes = {" ".join(words_of(word)): name for word, name in chain(aliases.items(), zip(classes, classes))}

    def __call__(self, words: list[str]) -> str | None:
        endings = (" ".join(words[-count:]) for count in (2, 1))
        forms = (form for ending in endings for form in (ending, ending.removesuffix("s"), ending.removesuffix("es")))
        return next(filter(None, map(self._classes.get, forms)), None)


def read_instances(truth_path: str, aliases_path: str | None, ignore: Iterable[str]) -> tuple[Coco, Namer]:
    url = files.absolute(truth_path)
    coco = parse_coco(url, read_json(url))
    check_instances(url, coco)
    aliases = _read_aliases(files.absolute(aliases_path), url, list(coco.categories.values())) if aliases_path else {}
    if unknown := set(ignore) - set(coco.categories.values()):
        raise LabelmillError(f"--ignore: {url} has no class {min(unknown)!r}.")
    return coco, Namer(list(coco.categories.values()), aliases)


def _read_aliases(url: str, truth: str, classes: list[str]) -> dict[str, str]:
    """With each class spelled as in the truth. Every box of a class that the truth lacks would count as wrong."""
    aliases = read_json(url)
    if not isinstance(aliases, dict) or not all(isinstance(name, str) for name in aliases.values()):
        raise LabelmillError(f'{url} must map words to classes, as {{"man": "person"}} does.')
    spelled = {tuple(words_of(name)): name for name in classes}
    for word, name in aliases.items():
        if tuple(words_of(name)) not in spelled:
            close = difflib.get_close_matches(name.casefold(), classes, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else "Remove that alias."
            raise LabelmillError(f"{url} maps {word!r} to {name!r}, which is not a class of {truth}. {advice}")
    return {word: name if name in classes else spelled[tuple(words_of(name))] for word, name in aliases.items()}


def score_boxes(
    dataset: Dataset, truth_path: str, aliases_path: str | None, ignore: Iterable[str]
) -> tuple[list[Scored], int, int]:
    """Every stored box whose phrase names a class; how many classes are mentioned and present; how many images."""
    url, (coco, name_of) = files.absolute(truth_path), read_instances(truth_path, aliases_path, ignore)
    find, ignored = image_finder(coco), {None, *ignore}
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
        captions = map(words_of, row["captions"][: None if phrases.get("every_caption") else 1])
        endings = (words[: end + 1] for words in captions for end in range(len(words)))
        named = set(map(name_of, endings)) if from_captions else sought
        mentioned = (named & true_boxes.keys()) - ignored
        mentions, images = mentions + len(mentioned), images + 1
        for box in (*row["regions"], *row["dropped"]):
            if (name := name_of(words_of(box["name"]))) and name not in ignored:
                right = any(iou(box["box"], true) >= _RIGHT_IOU for true in true_boxes.get(name, ()))
                boxes.append(
                    Scored(box["score"], right, (row["id"], name) if name in mentioned else None, box.get("reason"))
                )
    if not images:
        raise LabelmillError(f"{url} knows none of the images of {dataset.folder}. They are matched by file name.")
    return boxes, mentions, images


def precision_and_recall(boxes: list[Scored], mentions: int) -> dict[str, Any]:
    found = {box.mention for box in boxes if box.right and box.mention}
    right = sum(box.right for box in boxes)
    return {"boxes": len(boxes), "precision": ratio(right, len(boxes)), "recall": ratio(len(found), mentions)}


def evaluate_boxes(
    dataset: Dataset, truth_path: str, threshold: float | None, ignore: Iterable[str], aliases_path: str | None
) -> dict[str, Any]:
    """Rejected images count towards recall. The curve brings back the boxes that only the threshold dropped."""
    boxes, mentions, images = score_boxes(dataset, truth_path, aliases_path, ignore)

    def at(least: float) -> dict[str, Any]:
        passing = [box for box in boxes if box.score >= least and box.reason in (None, UNDER_THRESHOLD)]
        return {"threshold": least, **precision_and_recall(passing, mentions)}

    kept = precision_and_recall([box for box in boxes if box.reason is None], mentions)
    return {
        "images": images,
        "mentions": mentions,
        **(kept if threshold is None else at(threshold)),
        "curve": [*map(at, _CURVE)],
    }


def box_lines(figures: dict[str, Any]) -> list[str]:
    curve = [point for point in figures["curve"] if point["boxes"]]
    return [
        f"Images scored, rejected ones included: {figures['images']:,}",
        f"Boxes whose phrase names a class: {figures['boxes']:,}",
        f"  precision  {shown(figures['precision'])}",
        f"  recall     {shown(figures['recall'])}  of {figures['mentions']:,} classes that are named and present",
        "decide.threshold    boxes  precision  recall",
        *(f"{p['threshold']:16.2f} {p['boxes']:8,} {shown(p['precision']):>10} {shown(p['recall']):>7}" for p in curve),
    ]


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _corners(url: str, annotation: dict[str, Any], image: dict[str, Any], row: dict[str, Any]) -> Iterator[list[float]]:
    """In the dataset's pixels, which differ if its images were resized. A crowd's box is no one object's."""
    try:
        left, top, width, height = map(float, annotation["bbox"])
        across, down = ((row[side] or 1) / float(image.get(side) or row[side] or 1) for side in ("width", "height"))
    except (KeyError, TypeError, ValueError):
        raise LabelmillError(f"{url}: an object of {image['file_name']} lacks a bbox of four numbers.") from None
    if not is_crowd(annotation):
        yield [left * across, top * down, (left + width) * across, (top + height) * down]
