"""The stage that lists each image's candidate tags: those of its captions, and those that a model adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
from PIL import Image

from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.weights import Weights
from labelmill.models.shared.word_lists import EVERYDAY, PHRASE_BANK
from labelmill.storage.cache import Row
from labelmill.storage.model_file import open_model
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage, placement
from labelmill.tasks.tags.terms import ParseTags
from labelmill.tasks.tags.vocabulary import Vocabulary

_INDICES = pa.list_(pa.int32())
_LEAST_ODDS, _MOST_CANDIDATES = -3.5, 60


class _Seen(NamedTuple):
    odds: Any = None  # [C]
    adds: Any = None  # bool [C]: the tags that may be added
    written: tuple[str, list[Row]] | None = None  # a new caption, and its terms


@dataclass
class ListTags(Stage):
    """The captions' tags, and no model. It reads each image all the same, so that a broken one is rejected."""

    name: ClassVar = "tags"
    title: ClassVar = "Find tags"
    may_read: ClassVar = ("terms",)
    columns: ClassVar = [
        ("caption_tags", pa.list_(_INDICES)),  # per caption, and last those of `new_caption`
        ("new_caption", pa.string()),
        ("candidates", _INDICES),  # the captions' tags too
        ("odds", pa.list_(pa.float32())),  # that each is there, from the picture alone, as a logarithm
    ]

    vocabulary: Vocabulary

    def side(self) -> int:
        return 1

    def process(self, batch: list[Item]) -> Sequence[Any]:
        return [_Seen()] * len(batch)

    def finish(self, item: Item, result: _Seen) -> Row:
        odds, adds, written = result
        terms = [*(item.row.get("terms") or ()), *([written[1]] if written else ())]
        parsed = list(map(self.vocabulary.parsed, terms))
        candidates = {index for some in parsed for index in some}
        if adds is not None:
            best = odds.masked_fill(~adds, -float("inf")).topk(min(_MOST_CANDIDATES, len(odds)))
            candidates.update(best.indices[best.values >= _LEAST_ODDS].tolist())
        indices = sorted(candidates)
        row = {"caption_tags": parsed, "new_caption": written and written[0], "candidates": indices}
        return row | {"odds": [0.0] * len(indices) if odds is None else odds[indices].tolist()}


@dataclass
class TagZeroShot(ListTags):
    word_lists: ClassVar = (PHRASE_BANK, EVERYDAY)

    scorer: Weights
    calibration: Logistic
    added_kinds: tuple[str, ...]
    precision: str

    def load(self) -> None:
        import torch

        from labelmill.models.shared.scorer import Scorer
        from labelmill.models.tags.zero_shot import TagScorer

        self._scorer = Scorer(self.scorer, placement(self.precision))
        self._tags = TagScorer(self._scorer, [tag.words[0] for tag in self.vocabulary.tags], self.calibration)
        self._adds = torch.tensor([tag.kind in self.added_kinds for tag in self.vocabulary.tags])

    def side(self) -> int:
        return self._scorer.size

    def process(self, batch: list[Item]) -> Sequence[Any]:
        from labelmill.models.tags.views import embed_views

        odds = self._tags.odds(embed_views(self._scorer, [item.prepared for item in batch])).cpu()
        return [_Seen(own, self._adds) for own in odds]


@dataclass
class TagWithBaseline(ListTags):
    word_lists: ClassVar = ParseTags.word_lists

    baseline: Weights  # its file, and its id
    added_kinds: tuple[str, ...]
    parsing: ParseTags | None  # if it writes captions
    precision: str

    def load(self) -> None:
        import torch

        self._tagger = load_baseline(self.baseline, self.vocabulary, self.precision)
        self._adds = torch.tensor([tag.kind in self.added_kinds for tag in self.vocabulary.tags])
        if self.parsing:
            self.parsing.load()

    def side(self) -> int:
        return self._tagger.side

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        return self._tagger.prepare(image)

    def process(self, batch: list[Item]) -> Sequence[Any]:
        judged = self._tagger.judge([item.prepared for item in batch])
        written: Any = [None] * len(batch)
        if self.parsing:
            captions = self._tagger.captions(judged)
            written = [(text, terms) if text else None for text, terms in zip(captions, self.parsing.terms(captions))]
        return [_Seen(own, self._adds, new) for own, new in zip(self._tagger.odds(judged), written)]


def load_baseline(baseline: Weights, vocabulary: Vocabulary, precision: str) -> Any:
    from labelmill.settings.predict import PredictSettings
    from labelmill.tasks.train.ram.predictor import load

    return load(open_model(baseline.name), vocabulary.names, PredictSettings.parse({"run": {"precision": precision}}))
