"""The stage that gives every mask a class and a score. It reads cached features, never an image."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa

from labelmill.models.shared.calibration import Logistic
from labelmill.storage import files
from labelmill.storage.cache import Row
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage
from labelmill.tasks.relabel import rows
from labelmill.tasks.relabel.labeler_file import SavedLabeler

if TYPE_CHECKING:
    from torch import Tensor

    from labelmill.models.relabel.evidence import Evidence

_SAME_OBJECT_IOU = 0.7
_LIKELY_CLASSES = 10


@dataclass
class NameMasks(Stage):
    name: ClassVar = "names"
    title: ClassVar = "Classify the masks"
    version: ClassVar = 2
    reads_images: ClassVar = False
    reads: ClassVar = ("coverages", "features", "feature_shape")
    may_read: ClassVar = ("teacher", "scorer")
    columns: ClassVar = [
        ("mask_classes", pa.list_(pa.int32())),
        ("mask_scores", pa.list_(pa.float32())),
        ("mask_repeats", pa.list_(pa.bool_())),  # a better mask of the same class covers the same object
        ("predicted_class", pa.int32()),
        ("predicted_score", pa.float32()),
        ("suspicion", pa.float32()),  # that the original label is wrong
        ("likely_classes", pa.list_(pa.int32())),  # the best few, whether or not they name a mask
        ("likely_scores", pa.list_(pa.float32())),
    ]

    labeler: SavedLabeler
    calibration: dict[str, Logistic] | None  # by the models that judged a mask

    def identity(self) -> object:
        return [self.name, self.version, self.labeler.url.rpartition("/")[2], self.calibration]

    def load(self) -> None:
        from labelmill.models.relabel.labeler import Labeler

        self._labeler, self._classes = Labeler.from_bytes(files.read(self.labeler.url)), self.labeler.classes

    def process(self, batch: list[Item]) -> list[Row]:
        return [self._name(item) for item in batch]

    def weigh(self, sample_id: str, row: Row) -> tuple[Tensor, Evidence, str]:
        """An image's log-probabilities [1 + R, C], the evidence on its masks, and who gave that."""
        count, fold, features = len(self._classes.names), rows.fold_of(sample_id), rows.features(row)[:, 0]
        taught = rows.unshortlist(row["teacher"], count) if "teacher" in row else None
        judged = self._labeler.judge(features, fold, taught)
        scored = bool(row.get("scorer") and self.labeler.metadata["scorer"])
        scorer = rows.unshortlist(row["scorer"], count).chunk(2) if scored else None
        sources = ("teacher" if self._labeler.probe is None else "probe") + (", scorer" if scored else "")
        return judged, self._labeler.evidence(judged, features, fold, scorer), sources

    def _name(self, item: Item) -> Row:
        from labelmill.models.relabel.evidence import suspicion
        from labelmill.models.shared.pooling import overlaps

        row, count = item.row, len(self._classes.names)
        judged, evidence, sources = self.weigh(item.sample.id, row)
        top_scores, top_classes = (values.tolist() for values in judged.exp().max(1))
        names, scores = top_classes[1:], top_scores[1:]
        original, presence = self._classes.index_of(item.sample), judged.exp().amax(0)
        if self.calibration and names:
            names, scores, presence = self._labeler.name(evidence, original, self.calibration[sources])
        likely = presence.topk(min(_LIKELY_CLASSES, count))
        same_object = (overlaps(rows.coverages(row)) > _SAME_OBJECT_IOU).tolist()
        ranks = [(score, -mask) for mask, score in enumerate(scores)]
        repeats = [
            any(same and name == other and rank < other_rank for same, other, other_rank in zip(sames, names, ranks))
            for sames, name, rank in zip(same_object, names, ranks)
        ]
        return {
            "mask_classes": names,
            "mask_scores": scores,
            "mask_repeats": repeats,
            "predicted_class": top_classes[0],
            "predicted_score": top_scores[0],
            "suspicion": suspicion(presence, judged[0], original),
            "likely_classes": likely.indices.tolist(),
            "likely_scores": likely.values.tolist(),
        }
