"""The stage that asks an image-text model how well each mask fits each class name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from labelmill.models.shared.weights import Weights
from labelmill.models.shared.word_lists import BACKGROUNDS
from labelmill.storage.cache import Row
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.classes import Classes
from labelmill.tasks.pipeline.stage import Stage, placement
from labelmill.tasks.relabel.rows import SHORTLIST, batch_coverages, shortlist


@dataclass
class AskScorer(Stage):
    name: ClassVar = "scorer"
    title: ClassVar = "Check against the class names"
    word_lists: ClassVar = (BACKGROUNDS,)
    reads: ClassVar = ("masks", "coverages")
    columns: ClassVar = [
        ("scorer", SHORTLIST),  # log-odds on each mask, then on each mask's best part
        ("scorer_rank", pa.float32()),  # the fraction of other classes that the original beats, on the whole image
    ]

    classes: Classes
    weights: Weights
    precision: str

    def load(self) -> None:
        from labelmill.models.relabel.region_scorer import RegionScorer
        from labelmill.models.shared.scorer import Scorer

        self._scorer = Scorer(self.weights, placement(self.precision))
        self._score = RegionScorer(self._scorer, self.classes.prompts())

    def side(self) -> int:
        return self._scorer.size

    def process(self, batch: list[Item]) -> Sequence[Any]:
        tokens = self._scorer.patch_tokens([item.prepared for item in batch])
        return list(zip(*(scores.cpu() for scores in self._score(tokens, batch_coverages(batch, tokens.device)))))

    def finish(self, item: Item, result: Any) -> Row:
        import torch

        (whole, on_masks, on_parts), count = result, len(item.row["masks"])
        original, own = self.classes.index_of(item.sample), torch.cat([on_masks[:count], on_parts[:count]])
        beaten = (whole < whole[original]).sum().item() / (len(whole) - 1) if len(whole) > 1 else 1.0
        return {"scorer": shortlist(own, original) if count else None, "scorer_rank": beaten}
