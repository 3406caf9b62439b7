"""The labels that a person is asked about.

Each label has a random rank that depends on the label alone. So those of lowest rank are a random sample of any
dataset, and of each of its classes, and a later version of the dataset draws nearly the same ones.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from labelmill.storage import files
from labelmill.storage.answers import Answer, Answers, ImageRef
from labelmill.storage.dataset.index import Index
from labelmill.storage.dataset.records import GIVEN, UNDER_THRESHOLD, Record
from labelmill.tasks.review.sampling import Lowest, LowestByKey, random_rank

DRAWS = "review/draws.json"
_FORMAT = 1
_RANDOM, _LEFT_OUT, _SUSPECTS = 2000, 500, 500
_OF_A_CLASS, _OF_ALL_CLASSES = 200, 30_000


class Drawn(NamedTuple):
    image: ImageRef
    name: str
    score: float  # of a suspect: its suspicion
    box: list[float] | None  # of a label for the whole image: its best region's
    likelier: str | None = None  # of a suspect


@dataclass
class Draws:
    per_box: bool  # whether each box is a label, and not each class of an image
    listed: list[str] | None  # the classes, if the user has fixed them
    random: list[Drawn]
    by_class: dict[str, list[Drawn]]
    left_out: list[Drawn]  # what narrowly missed the threshold
    suspects: list[Drawn]

    def question(self, label: Drawn) -> tuple[str, tuple | None]:
        """The name and the box of an answer about the label."""
        return label.name, tuple(round(edge, 2) for edge in label.box) if self.per_box and label.box else None

    def answer(self, label: Drawn, answers: Answers) -> Answer | None:
        if (said := answers.about(label.image)) is None:
            return None
        question = self.question(label)
        return next((one for one in said.answers if (one.name, one.box) == question), None)

    def to_bytes(self, index: Index) -> bytes:
        return json.dumps({"of": _stamp(index), **vars(self)}).encode()


def saved_draws(folder: str, index: Index) -> Draws | None:
    """Those that the run saved with this very index."""

    def labels(rows: list[list]) -> list[Drawn]:
        return [Drawn(ImageRef(*image), *rest) for image, *rest in rows]

    try:
        saved = json.loads(files.read(f"{folder}/{DRAWS}"))
    except FileNotFoundError, ValueError:
        return None
    if saved["of"] != _stamp(index):
        return None
    by_class = {name: labels(rows) for name, rows in saved["by_class"].items()}
    lists = {name: labels(saved[name]) for name in ("random", "left_out", "suspects")}
    return Draws(saved["per_box"], saved["listed"], by_class=by_class, **lists)


def _stamp(index: Index) -> list:
    return [_FORMAT, index["version"], index["published"]]


class Lottery:
    """Draws from the models' records as they pass. It draws more for what has been `answered` already."""

    def __init__(self, per_box: bool, listed: list[str] | None, threshold: float, answered: int = 0) -> None:
        """A label counts from `threshold`."""
        self._per_box, self._listed, self._threshold = per_box, listed, threshold
        self._random, self._left_out = Lowest[Drawn](_RANDOM + answered), Lowest[Drawn](_LEFT_OUT + answered)
        self._by_class = LowestByKey[str, Drawn](_OF_A_CLASS + answered, _OF_ALL_CLASSES)
        self._suspects = Lowest[Drawn](_SUSPECTS + answered)

    def add(self, image: ImageRef, record: Record) -> None:
        """`record` has `dropped` too."""
        for name, score, box, kept in self._boxes(record) if self._per_box else self._labels(record):
            if not kept and score < self._threshold / 2:
                continue
            label = Drawn(image, name, score, box)
            rank = random_rank(f"{image.id}\n{name}\n{box if self._per_box else ''}")
            if kept:
                self._random.offer(rank, label)
                self._by_class.offer(name, rank, label)
            else:
                self._left_out.offer(rank, label)
        for label in record["labels"] if (suspicion := record.get("suspicion", 0)) else ():
            if label["source"] == "original":
                self._suspects.offer(-suspicion, Drawn(image, label["name"], suspicion, None, record["likelier_label"]))

    def draws(self) -> Draws:
        by_class = {name: self._by_class[name] for name in sorted(self._by_class)}
        chosen = self._left_out.items(), self._suspects.items()
        return Draws(self._per_box, self._listed, self._random.items(), by_class, *chosen)

    def _boxes(self, record: Record) -> Iterator[tuple[str, float, list[float] | None, bool]]:
        for one in (*record["regions"], *record["dropped"]):
            if one.get("source") != "human" and one.get("reason") in (None, UNDER_THRESHOLD):
                yield one["name"], one["score"], one["box"], "reason" not in one

    def _labels(self, record: Record) -> Iterator[tuple[str, float, list[float] | None, bool]]:
        boxes = {one["name"]: one["box"] for one in reversed([*record["regions"], *record["dropped"]])}
        seen = set()
        for one in (*record["labels"], *record["dropped"]):
            if one["name"] not in seen and one.get("source") not in GIVEN:
                kept = "reason" not in one and one["score"] >= self._threshold
                yield one["name"], one["score"], boxes.get(one["name"]), kept
            seen.add(one["name"])
