"""The stage that asks a teacher about each mask: a timm classifier, or ReLabel's label maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from PIL import Image

from labelmill.models.shared.weights import Weights
from labelmill.storage.cache import Row
from labelmill.storage.label_maps import read_map
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.classes import Classes
from labelmill.tasks.pipeline.stage import Stage, placement
from labelmill.tasks.relabel.rows import SHORTLIST, batch_coverages, coverages, shortlist


@dataclass
class AskTeacher(Stage):
    name: ClassVar = "teacher"
    title: ClassVar = "Ask the teacher"
    reads: ClassVar = ("masks", "coverages")
    columns: ClassVar = [("teacher", SHORTLIST)]  # log-probabilities of the whole image, then of each mask

    classes: Classes

    def finish(self, item: Item, result: Any) -> Row:
        own = result[: 1 + len(item.row["masks"])]
        return {"teacher": shortlist(own, self.classes.index_of(item.sample))}


@dataclass
class AskClassifier(AskTeacher):
    weights: Weights
    precision: str

    def load(self) -> None:
        from labelmill.models.relabel.teacher import DenseClassifier

        self._model = DenseClassifier(str(self.weights.folder()), placement(self.precision))

    def side(self) -> int:
        return self._model.size

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.relabel.teacher import pool_map

        logits = self._model([item.prepared for item in batch])
        return pool_map(logits, batch_coverages(batch, logits.device)).cpu().unbind()


@dataclass
class ReadMaps(AskTeacher):
    reads_images: ClassVar = False

    folder: str
    listing: str  # a fingerprint of the folder's files

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        from labelmill.models.relabel.teacher import read_relabel_map

        return read_relabel_map(read_map(self.folder, sample.id), len(self.classes.names))

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.relabel.teacher import pool_map

        return [pool_map(item.prepared, coverages(item.row)) for item in batch]
