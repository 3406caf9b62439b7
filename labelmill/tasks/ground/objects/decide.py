"""Keep one box for each object, and tell an empty image from a doubtful one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from labelmill.models.objects.selection import KEPT, OTHER_CLASS, SAME_CLASS, suppress
from labelmill.storage.cache import Row
from labelmill.storage.dataset.records import REGIONS_WITH_SOURCE, UNDER_THRESHOLD, Record, Verdict
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage

DOUBTFUL = "doubtful: no box is sure enough, and the image is not surely empty"
DECOY, CROWD = "it is a decoy", "a person marked it as a crowd"
_GAVE_WAY = {KEPT: None, SAME_CLASS: "overlaps a better box of its class", OTHER_CLASS: "another class fits it better"}
_SURELY_EMPTY = 0.15  # the objects that an image is expected to have
EXAMPLE_FIELDS = [REGIONS_WITH_SOURCE, ("example", pa.bool_())]


@dataclass(frozen=True)
class ObjectRules:
    classes: list[ListedClass]
    thresholds: list[float]
    nms_iou: float  # 1 suppresses nothing
    can_see: bool  # whether the models find these classes at all. If not, no image is surely empty.
    examples: dict[tuple[int, int], LabelledImage]  # by checksum and size
    by_hand: bool

    def __call__(self, sample: Sample, row: Row) -> Verdict:
        verdict, example = Verdict(), self.examples.get((row["checksum"], sample.size))
        settled = example.known if example and self.by_hand else np.zeros(len(self.classes), bool)
        boxes = [*self._labelled(example)] if example and self.by_hand else []
        boxes += [box for box in self._found(row) if not settled[box[1]]]
        size = [row["width"], row["height"]] * 2
        for corners, kind, score, source, reason in boxes:
            region: Record = {"name": self.classes[kind].name, "index": kind, "score": score}
            region |= {"box": (corners * size).round(2).tolist(), "span": None}
            if reason:
                verdict.dropped.append(region | {"reason": reason})
                continue
            verdict.regions.append(region | {"mask": None} | ({"source": source} if self.examples else {}))
            if all(label["index"] != kind for label in verdict.labels):
                label = {name: region[name] for name in ("name", "index", "score")}
                verdict.labels.append(label | {"source": "human" if source == "human" else "region"})
        if self.examples:
            verdict.fields["example"] = example is not None
        unsure = sum(box["score"] for box in verdict.dropped if box["reason"] in (UNDER_THRESHOLD, CROWD))
        if not verdict.regions and (unsure >= _SURELY_EMPTY or not (self.can_see or settled.all())):
            verdict.reason = DOUBTFUL
        return verdict

    def _labelled(self, example: LabelledImage) -> Iterator[tuple[np.ndarray, int, float, str, str | None]]:
        for corners, kind, crowd in zip(*example.objects):
            yield corners, int(kind), 1.0, "human", DECOY if not self.classes[kind].keep else CROWD if crowd else None

    def _found(self, row: Row) -> Iterator[tuple[np.ndarray, int, float, str, str | None]]:
        corners = np.reshape(row["boxes"], (-1, 4))
        outcomes = suppress(corners, np.array(row["classes"], int), self.nms_iou)
        for box, kind, score, outcome in zip(corners, row["classes"], row["scores"], outcomes.tolist()):
            weak = UNDER_THRESHOLD if score < self.thresholds[kind] else None
            if not (weak and (outcome != KEPT or not self.classes[kind].keep)):  # nobody would miss those
                yield box, kind, score, "model", _GAVE_WAY[outcome] or weak if self.classes[kind].keep else DECOY
