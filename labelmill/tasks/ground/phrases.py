"""What is looked for in each image: its caption's phrases, its labels, or a fixed list."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from labelmill.models.grounding.parser import Parser
from labelmill.models.grounding.phrases import MAX_CAPTION_CHARACTERS, PhraseFinder
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.stage import Item, Stage

_PHRASE = pa.struct([("text", pa.string()), ("start", pa.int32()), ("end", pa.int32()), ("singular", pa.string())])


@dataclass
class ParseCaptions(Stage):
    name: ClassVar = "phrases"
    title: ClassVar = "Find phrases"
    reads_images: ClassVar = False
    columns: ClassVar = [("phrases", pa.list_(_PHRASE))]

    parser: Parser

    def load(self) -> None:
        self._find = PhraseFinder(self.parser.name)

    def wants(self, sample: Sample, row: Row) -> bool:
        return bool(sample.captions and len(sample.captions[0]) <= MAX_CAPTION_CHARACTERS)

    def process(self, batch: list[Item]) -> list[Row]:
        found = self._find([(item.sample.captions or [""])[0] for item in batch])
        return [{"phrases": [phrase._asdict() for phrase in phrases]} for phrases in found]


@dataclass(frozen=True)
class Queries:
    """With neither field, the phrases are those that ParseCaptions found."""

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
