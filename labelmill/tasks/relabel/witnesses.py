"""The stages that ask other models about each mask: a teacher, and the image-text scorer."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.errors import BadSample
from labelmill.models.weights import Weights
from labelmill.models.word_lists import BACKGROUNDS
from labelmill.storage import files
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.classes import Classes
from labelmill.tasks.relabel.rows import SHORTLIST, coverages, shortlist
from labelmill.tasks.stage import Item, Stage, placement, square

_SHORTLIST_LENGTH = 40


@dataclass
class _Teacher(Stage):
    name: ClassVar = "teacher"
    title: ClassVar = "Ask the teacher"
    columns: ClassVar = [("teacher", SHORTLIST)]  # log-probabilities of the whole image, then of each mask

    classes: Classes

    def finish(self, item: Item, result: Any) -> Row:
        own = result[: 1 + len(item.row["masks"])]
        return {"teacher": shortlist(own, self.classes.index_of(item.sample), _SHORTLIST_LENGTH)}


def _coverages(batch: list[Item], device: Any) -> Any:
    from labelmill.models.device import padded

    return padded([coverages(item.row) for item in batch], device)


@dataclass
class AskClassifier(_Teacher):
    weights: Weights
    precision: str

    def load(self) -> None:
        from labelmill.models.teacher import DenseClassifier

        self._model = DenseClassifier(str(self.weights.folder()), placement(self.precision))

    def side(self) -> int:
        return self._model.size

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> np.ndarray:
        return square(image, self._model.size)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.teacher import pool_map

        logits = self._model([item.prepared for item in batch])
        return pool_map(logits, _coverages(batch, logits.device)).cpu().unbind()


def map_path(sample_id: str) -> str:
    """Within the folder of maps. An id's `..` leads nowhere outside it."""
    path = "/".join("__" if part == ".." else part for part in sample_id.split("/") if part not in ("", "."))
    return f"{posixpath.splitext(path)[0]}.pt"


def maps_listing(folder: str) -> str | None:
    """A fingerprint of the folder's maps, which changes when any of them does. None if it has none."""
    maps = (entry for entry in files.walk(folder) if entry.name.endswith(".pt"))
    parts = list(map(files.fingerprint, files.chunked(maps, 10_000)))
    return files.fingerprint(parts) if parts else None


def label_map(folder: str, sample_id: str, classes: int) -> Any:
    from labelmill.models.teacher import read_relabel_map

    try:
        return read_relabel_map(files.read(f"{folder}/{map_path(sample_id)}"), classes)
    except FileNotFoundError:
        raise BadSample("it has no label map") from None


@dataclass
class ReadMaps(_Teacher):
    reads_images: ClassVar = False

    folder: str
    listing: str  # a fingerprint of the folder's files

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        return label_map(self.folder, sample.id, len(self.classes.names))

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.teacher import pool_map

        return [pool_map(item.prepared, coverages(item.row)) for item in batch]


@dataclass
class AskScorer(Stage):
    name: ClassVar = "scorer"
    title: ClassVar = "Check against the class names"
    word_lists: ClassVar = (BACKGROUNDS,)
    columns: ClassVar = [
        ("scorer", SHORTLIST),  # log-odds on each mask, then on each mask's best part
        ("scorer_rank", pa.float32()),  # the share of other classes that the original beats, on the whole image
    ]

    classes: Classes
    weights: Weights
    precision: str

    def load(self) -> None:
        from labelmill.models.region_scorer import RegionScorer
        from labelmill.models.scorer import Scorer

        self._scorer = Scorer(self.weights, placement(self.precision))
        self._score = RegionScorer(self._scorer, self.classes.prompts())

    def side(self) -> int:
        return self._scorer.size

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> np.ndarray:
        return square(image, self._scorer.size)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        tokens = self._scorer.patch_tokens([item.prepared for item in batch])
        return list(zip(*(scores.cpu() for scores in self._score(tokens, _coverages(batch, tokens.device)))))

    def finish(self, item: Item, result: Any) -> Row:
        import torch

        (whole, on_masks, on_parts), count = result, len(item.row["masks"])
        original, own = self.classes.index_of(item.sample), torch.cat([on_masks[:count], on_parts[:count]])
        beaten = (whole < whole[original]).sum().item() / (len(whole) - 1) if len(whole) > 1 else 1.0
        return {"scorer": shortlist(own, original, _SHORTLIST_LENGTH) if count else None, "scorer_rank": beaten}
