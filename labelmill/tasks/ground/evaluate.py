"""Score a dataset's boxes against COCO instances, object by object."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from statistics import fmean

import numpy as np

from labelmill.errors import LabelmillError
from labelmill.settings.ground import has_class_list
from labelmill.storage import files
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record
from labelmill.storage.sources.coco import Coco, CocoImage, is_crowd
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, Figures, ratio, shown
from labelmill.tasks.metrics.intervals import interval_figures
from labelmill.tasks.metrics.names import read_instances, words_of
from labelmill.tasks.metrics.objects import IGNORED, RIGHT, RIGHT_IOU, Objects, ap50, object_figures, operating_points
from labelmill.tasks.metrics.truth import image_finder, unmatched

_CURVE = [step / 20 for step in range(1, 20)]
_CONFUSIONS = 10


@dataclass
class _Matches:
    """Some boxes of every image, matched with the objects."""

    boxes: list[tuple[float, int, bool]] = field(default_factory=list)  # the score, the class, and whether it is right
    confusions: Counter[tuple[int, int]] = field(default_factory=Counter)  # the true class, and the box's
    per_image: list[tuple[int, int]] = field(default_factory=list)  # the right boxes, and all
    mentions_found: int = 0
    on_an_object: int = 0  # with no limit of one box to an object

    def add(self, boxes: list[tuple[Record, int]], objects: Objects) -> None:
        boxes = sorted(boxes, key=lambda pair: -pair[0]["score"])
        corners = np.array([box["box"] for box, _ in boxes]).reshape(-1, 4)
        classes, overlaps = np.array([kind for _, kind in boxes], int), objects.overlaps(corners) * ~objects.crowds
        outcomes = objects.match(corners, classes)
        for (box, kind), outcome, overlap in zip(boxes, outcomes, overlaps):
            if outcome != IGNORED:
                self.boxes.append((box["score"], kind, outcome == RIGHT))
                under = objects.classes[overlap >= RIGHT_IOU]
                self.on_an_object += kind in under
                if len(under) and kind not in under:
                    self.confusions[objects.classes[overlap.argmax()], kind] += 1
        self.per_image.append(((outcomes == RIGHT).sum(), (outcomes != IGNORED).sum()))
        self.mentions_found += len(set(classes[outcomes == RIGHT]))

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, classes, right = np.array(self.boxes).reshape(-1, 3).T
        return scores, classes, right


def evaluate_boxes(dataset: Dataset, request: EvaluationRequest) -> Evaluation:
    """The figures of the kept boxes, and at other thresholds. The objects of a rejected image count as missed."""
    url, (coco, name_of) = files.absolute(request.truth), read_instances(request)
    names = [name for name in dict.fromkeys(coco.categories.values()) if name not in request.ignore]
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    class_of = cache(lambda phrase: numbers.get(name_of(words_of(phrase))))
    find, settings = image_finder(coco), dataset.index["lineage"]["settings"]
    from_captions = not (has_class_list(settings) or settings["phrases"].get("from_labels"))
    decoys = dataset.index["lineage"].get("fitted", {}).get("decoys", ())
    listed = [name for name in dataset.classes if name not in decoys]
    sought = np.isin(names, [name_of(words_of(name)) or "" for name in listed])

    def named_in(captions: list[str]) -> np.ndarray:
        read = map(words_of, captions if settings["phrases"].get("every_caption") else captions[:1])
        endings = [words[: end + 1] for words in read for end in range(len(words))]
        return np.isin(names, [name_of(words) or "" for words in endings])

    def with_classes(boxes: list[Record]) -> list[tuple[Record, int]]:
        return [(box, kind) for box in boxes if (kind := class_of(box["name"])) is not None]

    kept, candidates, wanted = _Matches(), _Matches(), np.zeros(len(names), int)
    to_find: list[int] = []
    examples = mentions = 0
    for row in chain(dataset.annotations(), dataset.declined()):
        if (image := find(row["id"])) is None:
            continue
        if row.get("example"):
            examples += 1
            continue
        objects = Objects.of([*_objects(url, coco, image, numbers, row)])
        stored = row["regions"] + [box for box in row["dropped"] if box["reason"] == UNDER_THRESHOLD]
        named = named_in(row["captions"]) if from_captions else sought
        counts = objects.counts(len(names)) * named
        passing = [box for box in stored if box["score"] >= (request.threshold or 0)]
        kept.add(with_classes(row["regions"] if request.threshold is None else passing), objects)
        candidates.add(with_classes(stored), objects)
        wanted, mentions = wanted + counts, mentions + int((counts > 0).sum())
        to_find.append(counts.sum())
    if not to_find:
        if examples:
            raise LabelmillError(f"{url} has only images that were the examples of {dataset.folder}. Label others.")
        raise unmatched(url, dataset.folder)

    figures: Figures = {"images": len(to_find), "examples": examples, **_by_class(kept, names, wanted)}
    figures |= {} if request.threshold is None else {"threshold": request.threshold}
    figures |= interval_figures([(right, boxes, right, own) for (right, boxes), own in zip(kept.per_image, to_find)])
    pairs = kept.confusions.most_common(_CONFUSIONS)
    figures["confusions"] = [{"true": names[true], "label": names[label], "boxes": n} for (true, label), n in pairs]
    figures |= _by_threshold(candidates, int(wanted.sum()))
    figures["unscored"] = [] if from_captions else [name for name in listed if not name_of(words_of(name))]
    per_image = {"precision": ratio(kept.on_an_object, len(kept.boxes)), "recall": ratio(kept.mentions_found, mentions)}
    figures |= {"mentions": mentions, "per_image": per_image}
    return Evaluation(figures, _lines(figures, from_captions))


def _by_class(matches: _Matches, names: list[str], wanted: np.ndarray) -> Figures:
    scores, classes, right = matches.columns()
    each = {}
    for number, (name, objects) in enumerate(zip(names, wanted.tolist())):
        if (own := classes == number).any() or objects:
            each[name] = object_figures(int(right[own].sum()), int(own.sum()), objects)
            each[name]["ap50"] = ap50(scores[own], right[own], objects)
    precisions = [one["ap50"] for one in each.values() if one["ap50"] is not None]
    overall = object_figures(int(right.sum()), len(right), int(wanted.sum()))
    return overall | {"ap50": fmean(precisions) if precisions else None, "classes": each}


def _by_threshold(matches: _Matches, objects: int) -> Figures:
    scores, _, right = matches.columns()

    def at(least: float) -> Figures:
        passing = right[scores >= least]
        return {"threshold": least, **object_figures(int(passing.sum()), len(passing), objects)}

    thresholds, boxes, found = operating_points(scores, right)
    best = at(float(thresholds[np.argmax(found / (boxes + objects))])) if len(scores) else None
    return {"best": best, "curve": [*map(at, _CURVE)]}


def _lines(figures: Figures, from_captions: bool) -> list[str]:
    def table(title: str, rows: dict[str, Figures], columns: tuple[str, ...]) -> Iterator[str]:
        width = max(map(len, [title, *rows]))
        yield f"{title:<{width}}" + "".join(f"{column:>11}" for column in columns)
        for name, row in rows.items():
            cells = (f"{row[column]:,}" if isinstance(row[column], int) else shown(row[column]) for column in columns)
            yield f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in cells)

    measures = ("precision", "recall", "f1")
    lines = [f"Images scored, rejected ones included: {figures['images']:,}"]
    if figures["examples"]:
        lines.append(f"Left out, because they were the run's examples: {figures['examples']:,}")
    if figures["unscored"]:
        lines.append(f"Not scored, because the truth has no such class: {', '.join(figures['unscored'][:20])}")
    rows = {"All classes": figures} | {f"  {name}": row for name, row in figures["classes"].items()}
    lines += table("Per object", rows, ("objects", "boxes", *measures, "ap50"))
    if from_captions:
        precision, recall = map(shown, figures["per_image"].values())
        lines.append("Objects are those of the classes that a caption names.")
        lines.append(f"Counting each such class once per image: precision {precision}, recall {recall}.")
    if confusions := [f"{one['true']} as {one['label']} ({one['boxes']:,})" for one in figures["confusions"]]:
        lines.append(f"Commonest confusions: {', '.join(confusions)}")
    if best := figures["best"]:
        lines.append(f"The best F1 is {shown(best['f1'])}, at decide.threshold={best['threshold']:g}.")
    curve = {f"{point['threshold']:.2f}": point for point in figures["curve"] if point["boxes"]}
    return [*lines, *table("decide.threshold", curve, ("boxes", *measures))]


def _objects(
    url: str, coco: Coco, image: CocoImage, numbers: dict[str | None, int], row: Record
) -> Iterator[tuple[list[float], int, bool]]:
    """The true boxes in the dataset's pixels, which differ if its images were resized."""
    for annotation in image.annotations:
        try:
            left, top, width, height = map(float, annotation["bbox"])
            sides = ((row[side] or 1, image.fields.get(side)) for side in ("width", "height"))
            across, down = (ours / float(theirs or ours) for ours, theirs in sides)
        except KeyError, TypeError, ValueError:
            raise LabelmillError(f"{url}: an object of {image.file_name} lacks a bbox of four numbers.") from None
        if (kind := numbers.get(coco.category(annotation))) is not None:
            corners = [left * across, top * down, (left + width) * across, (top + height) * down]
            yield corners, kind, is_crowd(annotation)
