"""What is looked for in each image: its caption's phrases, its labels, or a fixed list."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import ClassVar

import pyarrow as pa

from labelmill.models.ground.parser import Parser
from labelmill.models.ground.phrases import MAX_CAPTION_CHARACTERS, Phrase, PhraseFinder
from labelmill.models.shared.word_lists import BOXLESS
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage

_PHRASE = pa.struct([("text", pa.string()), ("start", pa.int32()), ("end", pa.int32()), ("singular", pa.string())])


@dataclass
class ParseCaptions(Stage):
    name: ClassVar = "phrases"
    title: ClassVar = "Find phrases"
    word_lists: ClassVar = (BOXLESS,)
    reads_images: ClassVar = False
    columns: ClassVar = [("phrases", pa.list_(_PHRASE))]

    parser: Parser
    every_caption: bool

    def load(self) -> None:
        self._find = PhraseFinder(self.parser.name)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(self._captions(sample))

    def process(self, batch: list[Item]) -> list[Row]:
        captions = [self._captions(item.sample) for item in batch]
        found = iter(self._find([caption for own in captions for caption in own]))
        return [{"phrases": _merged(*islice(found, len(own)))} for own in captions]

    def _captions(self, sample: Sample) -> list[str]:
        """The captions to parse. Spans refer to the first, so there are none if that one is too long."""
        usable = [caption for caption in sample.captions or () if len(caption) <= MAX_CAPTION_CHARACTERS]
        if usable[:1] != (sample.captions or [])[:1]:
            return []
        return usable if self.every_caption else usable[:1]


def _merged(first: list[Phrase], *others: list[Phrase]) -> list[Row]:
    """The phrases of all captions, each once. Only those of the first caption have a span."""
    phrases = [phrase._asdict() for phrase in first]
    for phrase in chain(*others):
        if not any(phrase.singular == one["singular"] or phrase.text == one["text"] for one in phrases):
            phrases.append(phrase._asdict() | {"start": None, "end": None})
    return phrases


@dataclass(frozen=True)
class Queries:
    """What to look for in each image. With neither field set, it is the phrases that ParseCaptions found."""

    column: ClassVar[str] = "phrases"
    fixed: list[str] | None = None
    label_names: dict[str, str] | None = None  # plain names for labels that are WordNet ids

    @property
    def from_captions(self) -> bool:
        return self.fixed is None and self.label_names is None

    def of(self, sample: Sample, row: Row) -> list[Row]:
        if self.from_captions:
            return row["phrases"] or []
        labels = sample.tags or ([sample.label] if sample.label else [])
        names = self.fixed or dict.fromkeys((self.label_names or {}).get(label, label) for label in labels)
        return [{"text": name, "start": None, "singular": name.replace("_", " ")} for name in names]

    def why_none(self, sample: Sample) -> str:
        if not self.from_captions:
            return "it has no label"
        if not sample.captions:
            return "it has no caption, or a blank one"
        if len(sample.captions[0]) > MAX_CAPTION_CHARACTERS:
            return f"its caption is longer than {MAX_CAPTION_CHARACTERS:,} characters"
        return "its caption names nothing that can have a box"
