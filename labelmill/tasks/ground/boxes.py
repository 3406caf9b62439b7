"""The stages that find boxes for the phrases, and score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.shared.weights import Weights
from labelmill.storage.cache import Row
from labelmill.storage.model_file import open_model
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage, placement

if TYPE_CHECKING:
    from labelmill.models.ground.grounder import Grounder

TRAINED_RUN = "run"
_NEAR_COPY_IOU = 0.7
NUMBERS = pa.list_(pa.float32())


class PhraseSource(Protocol):
    column: ClassVar[str]  # of an earlier stage, which `of` reads

    def of(self, sample: Sample, row: Row) -> list[Row]:
        """What to look for in one image. Each entry's "singular" is the text."""


@dataclass
class FindBoxes(Stage):
    name: ClassVar = "boxes"
    title: ClassVar = "Find boxes"
    columns: ClassVar = [
        ("corners", pa.list_(NUMBERS)),  # in pixels
        ("confidences", NUMBERS),
        ("box_phrases", pa.list_(pa.int32())),
    ]

    queries: PhraseSource
    weights: Weights
    floor: float
    per_phrase: int
    precision: str

    def inputs(self) -> list[str]:
        return [*super().inputs(), self.queries.column]

    def load(self) -> None:
        self._grounder = open_grounder(self.weights, self.weights.config()["model_type"], self.precision)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(self.queries.of(sample, row))

    def side(self) -> int:
        return self._grounder.side

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> np.ndarray:
        assert image is not None
        return self._grounder.resize(image)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.ground.grounder import shortlist

        found = self._grounder([item.prepared for item in batch], sought_texts(self.queries, batch), self.floor)
        sizes = [(item.row["width"], item.row["height"]) for item in batch]
        return shortlist(found, sizes, _NEAR_COPY_IOU, self.per_phrase)

    def finish(self, item: Item, result: Any) -> Row:
        corners = result.corners * result.corners.new_tensor([item.row["width"], item.row["height"]] * 2)
        confidences = result.confidences.tolist()
        return {"corners": corners.tolist(), "confidences": confidences, "box_phrases": result.phrases.tolist()}


@dataclass
class FindBoxesWithDino(FindBoxes):
    version: ClassVar = 2


@dataclass
class FindBoxesWithRun(FindBoxes):
    """The stage with a train-yolo-world run as its grounder. `weights` has the model's file and id."""

    def load(self) -> None:
        self._grounder = open_grounder(self.weights, TRAINED_RUN, self.precision)


def open_grounder(weights: Weights, kind: str, precision: str) -> Grounder:
    """`kind` is transformers' model type, or TRAINED_RUN."""
    if kind == TRAINED_RUN:
        from labelmill.tasks.train.yolo_world.grounder import RunGrounder

        return RunGrounder(open_model(weights.name), placement(precision))
    from labelmill.models.ground.load import load_grounder

    return load_grounder(str(weights.folder()), kind, placement(precision))


def sought_texts(sought: PhraseSource, batch: list[Item]) -> list[list[str]]:
    return [[phrase["singular"] for phrase in sought.of(item.sample, item.row)] for item in batch]
