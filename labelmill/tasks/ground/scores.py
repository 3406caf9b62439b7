"""The stage that scores each box against its phrase, and the whole image against its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.shared.weights import Weights
from labelmill.models.shared.word_lists import PHRASE_BANK
from labelmill.storage.cache import Row
from labelmill.storage.images import square
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.ground.boxes import NUMBERS, sought_texts
from labelmill.tasks.ground.phrases import Queries
from labelmill.tasks.pipeline.stage import Stage, placement

CROPPED_FROM_SIDE = 1600  # more than any grounder sees


@dataclass
class ScoreBoxes(Stage):
    name: ClassVar = "box-scores"
    title: ClassVar = "Score the boxes"
    word_lists: ClassVar = (PHRASE_BANK,)
    reads: ClassVar = ("corners", "box_phrases")
    may_read: ClassVar = ("phrases",)
    columns: ClassVar = [
        ("image_similarity", pa.float32()),  # of the whole image and the caption
        ("image_rank", pa.float32()),
        ("similarities", NUMBERS),  # of each box and its own phrase
        ("ranks", NUMBERS),
        ("best_phrases", pa.list_(pa.int32())),  # the image's phrase that suits each box best
        ("best_similarities", NUMBERS),
        ("best_ranks", NUMBERS),
    ]

    queries: Queries
    weights: Weights
    crops: bool
    precision: str

    def load(self) -> None:
        from labelmill.models.ground.box_scorer import BoxScorer
        from labelmill.models.shared.scorer import Scorer

        self._scorer = Scorer(self.weights, placement(self.precision))
        self._texts = BoxScorer(self._scorer)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(row["corners"])

    def side(self) -> int:
        return CROPPED_FROM_SIDE if self.crops else self._scorer.size

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        return boxed(image, row, self._scorer.size, self.crops)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.ground.box_embedding import embed_boxes

        pictures = embed_boxes(self._scorer, [item.prepared for item in batch])
        wholes: Sequence[Any] = [None] * len(batch)
        if self.queries.from_captions:
            wholes = self._texts.match_captions(pictures[:, :1], [(item.sample.captions or [""])[0] for item in batch])
        return list(zip(wholes, self._texts.match_phrases(pictures[:, 1:], sought_texts(self.queries, batch))))

    def finish(self, item: Item, result: Any) -> Row:
        (whole, match), own = result, item.row["box_phrases"]
        similarity, rank = (scores.numpy()[: len(own)] for scores in match)
        each, best = range(len(own)), similarity.argmax(1).tolist()
        return {
            "image_similarity": whole and whole.similarity.max().item(),
            "image_rank": whole and whole.rank.max().item(),
            "similarities": similarity[each, own].tolist(),
            "ranks": rank[each, own].tolist(),
            "best_phrases": best,
            "best_similarities": similarity[each, best].tolist(),
            "best_ranks": rank[each, best].tolist(),
        }


def boxed(image: Image.Image | None, row: Row, side: int, crops: bool, margin: float = 0) -> Any:
    """An image and its row's boxes, as `embed_boxes` takes them. A crop is wider than its box by `margin`."""
    from labelmill.models.ground.box_embedding import Boxed

    assert image is not None
    whole, fractions = square(image, side), np.divide(row["corners"], [row["width"], row["height"]] * 2)
    if crops:
        fractions += margin * np.tile(fractions[:, 2:] - fractions[:, :2], 2) * (-1, -1, 1, 1)
        image.thumbnail((CROPPED_FROM_SIDE, CROPPED_FROM_SIDE))
    return Boxed(whole, fractions.clip(0, 1).astype(np.float32), np.array(image) if crops else None)
