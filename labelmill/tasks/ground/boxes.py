"""The stages that find boxes for the phrases, and score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.weights import Weights
from labelmill.models.word_lists import PHRASE_BANK
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.storage.saved import open_model
from labelmill.tasks.ground.phrases import Queries
from labelmill.tasks.stage import Item, Stage, placement, square

_NEAR_COPY_IOU = 0.7
CROPPED_FROM_SIDE = 1600  # more than any grounder sees
_NUMBERS = pa.list_(pa.float32())


class Sought(Protocol):
    def of(self, sample: Sample, row: Row) -> list[Row]:
        """What to look for in one image. Each entry's "singular" is the text."""


@dataclass
class FindBoxes(Stage):
    name: ClassVar = "boxes"
    title: ClassVar = "Find boxes"
    columns: ClassVar = [
        ("corners", pa.list_(_NUMBERS)),  # in pixels
        ("confidences", _NUMBERS),
        ("box_phrases", pa.list_(pa.int32())),
    ]

    queries: Sought
    weights: Weights
    floor: float
    per_phrase: int
    precision: str

    def load(self) -> None:
        from labelmill.models.grounding.grounder import load_grounder

        kind = self.weights.config()["model_type"]
        self._grounder = load_grounder(str(self.weights.folder()), kind, placement(self.precision))

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(self.queries.of(sample, row))

    def side(self) -> int:
        return self._grounder.side

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> np.ndarray:
        assert image is not None
        return self._grounder.resize(image)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.grounding.grounder import shortlist

        found = self._grounder([item.prepared for item in batch], _texts(self.queries, batch), self.floor)
        sizes = [(item.row["width"], item.row["height"]) for item in batch]
        return shortlist(found, sizes, _NEAR_COPY_IOU, self.per_phrase)

    def finish(self, item: Item, result: Any) -> Row:
        corners = result.corners * result.corners.new_tensor([item.row["width"], item.row["height"]] * 2)
        return {
            "corners": corners.tolist(),
            "confidences": result.confidences.tolist(),
            "box_phrases": result.phrases.tolist(),
        }


@dataclass
class FindBoxesWithDino(FindBoxes):
    version: ClassVar = 2


@dataclass
class FindBoxesWithRun(FindBoxes):
    """`weights` names a trained detector's file, and its id."""

    def load(self) -> None:
        from labelmill.tasks.yolo_world.grounder import RunGrounder

        self._grounder = RunGrounder(open_model(self.weights.name), placement(self.precision))


@dataclass
class ScoreBoxes(Stage):
    name: ClassVar = "box-scores"
    title: ClassVar = "Score the boxes"
    word_lists: ClassVar = (PHRASE_BANK,)
    columns: ClassVar = [
        ("image_similarity", pa.float32()),  # of the whole image and the caption
        ("image_rank", pa.float32()),
        ("similarities", _NUMBERS),  # of each box and its own phrase
        ("ranks", _NUMBERS),
        ("best_phrases", pa.list_(pa.int32())),  # the image's phrase that suits each box best
        ("best_similarities", _NUMBERS),
        ("best_ranks", _NUMBERS),
    ]

    queries: Queries
    weights: Weights
    crops: bool
    precision: str

    def load(self) -> None:
        from labelmill.models.grounding.box_scorer import BoxScorer
        from labelmill.models.scorer import Scorer

        self._scorer = Scorer(self.weights, placement(self.precision))
        self._texts = BoxScorer(self._scorer)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(row["corners"])

    def side(self) -> int:
        return CROPPED_FROM_SIDE if self.crops else self._scorer.size

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        return boxed(image, row, self._scorer.size, self.crops)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.grounding.box_embedding import embed_boxes

        pictures = embed_boxes(self._scorer, [item.prepared for item in batch])
        wholes: Sequence[Any] = [None] * len(batch)
        if self.queries.from_captions:
            wholes = self._texts.match_captions(pictures[:, :1], [(item.sample.captions or [""])[0] for item in batch])
        return list(zip(wholes, self._texts.match_phrases(pictures[:, 1:], _texts(self.queries, batch))))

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


def _texts(sought: Sought, batch: list[Item]) -> list[list[str]]:
    return [[phrase["singular"] for phrase in sought.of(item.sample, item.row)] for item in batch]


def boxed(image: Image.Image | None, row: Row, side: int, crops: bool, margin: float = 0) -> Any:
    """An image and its row's boxes, as `embed_boxes` takes them. A crop is wider than its box by `margin`."""
    from labelmill.models.grounding.box_embedding import Boxed

    assert image is not None
    whole, shares = square(image, side), np.divide(row["corners"], [row["width"], row["height"]] * 2)
    if crops:
        shares += margin * np.tile(shares[:, 2:] - shares[:, :2], 2) * (-1, -1, 1, 1)
        image.thumbnail((CROPPED_FROM_SIDE, CROPPED_FROM_SIDE))
    return Boxed(whole, shares.clip(0, 1).astype(np.float32), np.array(image) if crops else None)
