"""The stage that parses captions into terms: objects, scenes, attributes and actions."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from labelmill.models.ground.parser import Parser
from labelmill.models.ground.phrases import MAX_CAPTION_CHARACTERS
from labelmill.models.shared.word_lists import BOXLESS, SCENES
from labelmill.storage.cache import Row
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage

_WORDS, _FLAGS = pa.list_(pa.string()), pa.list_(pa.bool_())
_TERM = pa.struct([("kind", pa.string()), ("words", _WORDS), ("compound", pa.int8()), ("adjectives", _FLAGS)])


@dataclass
class ParseTags(Stage):
    name: ClassVar = "terms"
    title: ClassVar = "Parse the captions"
    word_lists: ClassVar = (BOXLESS, SCENES)
    reads_images: ClassVar = False
    columns: ClassVar = [("terms", pa.list_(pa.list_(_TERM)))]  # per caption

    parser: Parser

    def load(self) -> None:
        from labelmill.models.tags.terms import TermFinder

        self._finder = TermFinder(self.parser.name)

    def terms(self, captions: list[str]) -> list[list[Row]]:
        found = self._finder.terms([caption[:MAX_CAPTION_CHARACTERS] for caption in captions])
        return [[term._asdict() for term in terms] for terms in found]

    def process(self, batch: list[Item]) -> list[Row]:
        found = iter(self.terms([caption for item in batch for caption in item.sample.captions or ()]))
        return [{"terms": [next(found) for _ in item.sample.captions or ()]} for item in batch]
