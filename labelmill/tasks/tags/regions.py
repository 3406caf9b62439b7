"""The stages of cleaning that look at an image: find each object tag's regions, and embed and check them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
from PIL import Image

from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.weights import Weights
from labelmill.models.shared.word_lists import EVERYDAY, PHRASE_BANK
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.ground.scores import CROPPED_FROM_SIDE, boxed
from labelmill.tasks.pipeline.stage import Stage, placement
from labelmill.tasks.tags.generate import load_baseline
from labelmill.tasks.tags.vocabulary import Vocabulary

_MARGIN, _LEAST_SIDE = 0.1, 16  # of a crop


@dataclass(frozen=True)
class ObjectTags:
    """What the grounder looks for: the objects among an image's candidates. Other kinds have no reliable box."""

    column: ClassVar[str] = "candidates"
    vocabulary: Vocabulary

    def indices(self, row: Row) -> list[int]:
        return [index for index in row["candidates"] if self.vocabulary.tags[index].kind == "object"]

    def of(self, sample: Sample, row: Row) -> list[Row]:
        return [{"singular": self.vocabulary.tags[index].words[0].replace("_", " ")} for index in self.indices(row)]


@dataclass
class CheckRegions(Stage):
    name: ClassVar = "tag-regions"
    title: ClassVar = "Check the regions"
    word_lists: ClassVar = (PHRASE_BANK, EVERYDAY)
    reads: ClassVar = ("candidates", "corners", "confidences", "box_phrases")
    columns: ClassVar = [
        ("region_tags", pa.list_(pa.int32())),  # per box; -1 if it is too small to crop
        ("region_odds", pa.list_(pa.float32())),  # of its tag, from the region alone
        ("clustered", pa.list_(pa.int32())),  # the boxes that are sure enough to be clustered
        ("embeddings", pa.binary()),  # of those: float16 [N, D]
    ]

    objects: ObjectTags
    scorer: Weights
    calibration: Logistic
    crops: bool
    box_confidence: float  # the grounder's confidence from which a box is clustered
    baseline: Weights | None  # it checks the crops, in the scorer's place
    precision: str

    def load(self) -> None:
        from labelmill.models.shared.scorer import Scorer
        from labelmill.models.tags.zero_shot import TagScorer

        vocabulary = self.objects.vocabulary
        self._scorer = Scorer(self.scorer, placement(self.precision))
        self._tags = TagScorer(self._scorer, [tag.words[0] for tag in vocabulary.tags], self.calibration)
        self._baseline = self.baseline and load_baseline(self.baseline, vocabulary, self.precision)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(row["corners"])

    def side(self) -> int:
        return CROPPED_FROM_SIDE if self.crops else self._scorer.size

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        sought = self.objects.indices(row)
        tags = [sought[phrase] for phrase in row["box_phrases"]]
        return boxed(image, row, self._scorer.size, self.crops, _MARGIN), tags

    def process(self, batch: list[Item]) -> Sequence[Any]:
        import torch

        from labelmill.models.ground.box_embedding import cropped, embed_boxes
        from labelmill.models.shared.device import padded

        images, tags = zip(*(item.prepared for item in batch))
        embedded, own = embed_boxes(self._scorer, images)[:, 1:], list(map(torch.tensor, tags))
        if tagger := self._baseline:
            batches = cropped(images, tagger.side, False, embedded.device)
            every = torch.cat([tagger.odds(tagger.judge(some)) for some in batches])
            odds = every.gather(1, torch.cat(own)[:, None])[:, 0].split(list(map(len, own)))
        else:
            odds = self._tags.region_odds(embedded, padded(own, embedded.device)).cpu().unbind()
        return list(zip(odds, embedded.half().cpu().numpy()))

    def finish(self, item: Item, result: Any) -> Row:
        row, tags, (odds, embedded) = item.row, item.prepared[1], result
        large = [not self.crops or min(x1 - x0, y1 - y0) >= _LEAST_SIDE for x0, y0, x1, y1 in row["corners"]]
        confidences = enumerate(row["confidences"])
        clustered = [box for box, confidence in confidences if confidence >= self.box_confidence and large[box]]
        return {
            "region_tags": [tag if is_large else -1 for tag, is_large in zip(tags, large)],
            "region_odds": odds[: len(tags)].tolist(),
            "clustered": clustered,
            "embeddings": embedded[clustered].tobytes(),
        }
