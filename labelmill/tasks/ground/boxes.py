"""The stages that find boxes for the phrases, and score them."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.weights import Weights
from labelmill.storage.cache import Row
from labelmill.storage.images import padded_crop
from labelmill.storage.samples import Sample
from labelmill.storage.saved import open_model
from labelmill.tasks.ground.phrases import Queries
from labelmill.tasks.stage import Item, Stage, placement, square

_NEAR_COPY_IOU = 0.7
_CROPS_AT_ONCE = 32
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
        self._grounder = load_grounder(str(self.weights.folder()), kind, *placement(self.precision))

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(self.queries.of(sample, row))

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> np.ndarray:
        assert image is not None
        return self._grounder.resize(image)

    def process(self, batch: list[Item]) -> list[Row]:
        from labelmill.models.grounding.grounder import shortlist

        phrases = [[phrase["singular"] for phrase in self.queries.of(item.sample, item.row)] for item in batch]
        rows = []
        for item, found in zip(batch, self._grounder([item.prepared for item in batch], phrases, self.floor)):
            size = (item.row["width"], item.row["height"])
            corners, confidences, numbers = shortlist(found, size, _NEAR_COPY_IOU, self.per_phrase)
            pixels = corners * corners.new_tensor(size * 2)
            rows.append(
                {"corners": pixels.tolist(), "confidences": confidences.tolist(), "box_phrases": numbers.tolist()}
            )
        return rows


@dataclass
class FindBoxesWithRun(FindBoxes):
    """`weights` names a trained detector's file, and its id."""

    def load(self) -> None:
        from labelmill.tasks.yolo_world.grounder import RunGrounder

        self._grounder = RunGrounder(open_model(self.weights.name), *placement(self.precision))


@dataclass
class ScoreBoxes(Stage):
    name: ClassVar = "box-scores"
    title: ClassVar = "Score the boxes"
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

        self._scorer = Scorer(self.weights, *placement(self.precision))
        self._texts = BoxScorer(self._scorer)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(row["corners"])

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> list[np.ndarray]:
        assert image is not None
        return with_crops(image, row["corners"] if self.crops else [], self._scorer.size)

    def process(self, batch: list[Item]) -> list[Row]:
        phrases = [[phrase["singular"] for phrase in self.queries.of(item.sample, item.row)] for item in batch]
        texts = self._texts.phrases([phrase for some in phrases for phrase in some]).split(list(map(len, phrases)))
        pictures = embed_boxes(self._scorer, batch, self.crops)
        rows = [self._box_scores(item, embedded[1:], own) for item, embedded, own in zip(batch, pictures, texts)]
        if self.queries.from_captions:
            captions = self._texts.captions([(item.sample.captions or [""])[0] for item in batch])
            for row, embedded, pieces in zip(rows, pictures, captions):
                similarity, rank = self._texts.match(embedded[:1], pieces)
                row |= {"image_similarity": similarity.max().item(), "image_rank": rank.max().item()}
        return rows

    def _box_scores(self, item: Item, boxes: Any, phrases: Any) -> Row:
        similarity, rank = self._texts.match(boxes, phrases)
        each, own, best = range(len(boxes)), item.row["box_phrases"], similarity.argmax(1).tolist()
        return {
            "similarities": similarity[each, own].tolist(),
            "ranks": rank[each, own].tolist(),
            "best_phrases": best,
            "best_similarities": similarity[each, best].tolist(),
            "best_ranks": rank[each, best].tolist(),
        }


def with_crops(image: Image.Image, boxes: list[list[float]], side: int) -> list[np.ndarray]:
    """The whole image, then the crops. A crop is padded, so that a long object keeps its shape and its ends."""
    return [square(image, side), *(np.array(padded_crop(image, box, side)) for box in boxes)]


def embed_boxes(scorer: Any, batch: list[Item], crops: bool) -> Any:
    """Per image, [1 + N, D]: the whole of it, then each box. Items are prepared by `with_crops`."""
    import torch

    from labelmill.models.grounding.box_scorer import box_weights

    pictures = [picture for item in batch for picture in item.prepared]
    if crops:
        parts = (pictures[start : start + _CROPS_AT_ONCE] for start in range(0, len(pictures), _CROPS_AT_ONCE))
        return torch.cat(list(map(scorer.embed_images, parts))).split([len(item.prepared) for item in batch])
    embedded = []
    for item, tokens in zip(batch, scorer.patch_tokens(pictures)):
        whole = [0, 0, item.row["width"], item.row["height"]]
        corners = torch.tensor([whole, *item.row["corners"]]) / torch.tensor(whole[2:] * 2)
        weights = box_weights(corners.to(tokens.device), math.isqrt(len(tokens)))
        embedded.append(scorer.embed_regions(tokens, weights))
    return embedded
