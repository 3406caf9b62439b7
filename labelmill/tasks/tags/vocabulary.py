"""The tags that there are: which words mean each, and the file that a user can edit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage.cache import Row
from labelmill.storage.sources.name_lists import listed, read_names
from labelmill.storage.sources.sidecars import as_text
from labelmill.storage.spreadsheets import csv_line

KINDS = ("object", "scene", "attribute", "action")


class Tag(NamedTuple):
    name: str
    kind: str | None = None
    synonyms: tuple[str, ...] = ()
    images: int = 0  # whose captions name it

    @property
    def words(self) -> tuple[str, ...]:
        """The name and its synonyms, without the suffix that "orange (attribute)" has."""
        return (self.name.removesuffix(f" ({self.kind})"), *self.synonyms)


def spelling(words: str) -> str:
    """A key for words that ignores case, spaces and hyphens: "Skate-board" is "skateboard"."""
    return re.sub(r"[\s_-]", "", words.casefold())


def family(kind: str | None) -> str | None:
    """The kinds that share tags. Objects and scenes do; the colour "orange" and the fruit do not."""
    return "object" if kind == "scene" else kind


@dataclass(frozen=True)
class Vocabulary:
    tags: list[Tag]

    @cached_property
    def names(self) -> list[str]:
        return [tag.name for tag in self.tags]

    @cached_property
    def _indices(self) -> dict[tuple[str | None, str], int]:
        named = [(tag.words[0], index) for index, tag in enumerate(self.tags)]
        named += [(word, index) for index, tag in enumerate(self.tags) for word in tag.synonyms]
        named += [(word[:-1], index) for word, index in named if re.search("[^s]s$", word) and word != "glasses"]
        return {(family(self.tags[index].kind), spelling(word)): index for word, index in reversed(named)}

    def find(self, words: str, kind: str | None) -> int | None:
        forms = [spelling(words), spelling(words).removesuffix("s")] if family(kind) == "object" else [spelling(words)]
        return next((self._indices[key] for form in forms if (key := (family(kind), form)) in self._indices), None)

    def parsed(self, terms: Iterable[Row]) -> list[int]:
        """The tags of one caption's terms."""
        return sorted({index for term in terms for index in self._tags_of(term) if index is not None})

    def _tags_of(self, term: Row) -> Iterator[int | None]:
        """A term's tags: its longest ending that is one, so "hot dog" is not "dog", and its adjectives."""
        words = term["words"]
        endings = ((start, self.find(" ".join(words[start:]), term["kind"])) for start in range(len(words)))
        start, index = next((pair for pair in endings if pair[1] is not None), (len(words), None))
        yield index
        yield from (self.find(word, "attribute") for word, is_one in zip(words[:start], term["adjectives"]) if is_one)

    def as_csv(self) -> bytes:
        rows = ((tag.name, tag.kind, " | ".join(tag.synonyms), tag.images) for tag in self.tags)
        return b"".join(map(csv_line, [Tag._fields, *rows]))


def read_tags(location: str, encoding: str) -> list[Tag]:
    """Any list of names. A table or JSON may give each its `kind` and `synonyms`."""
    tags = []
    for entry in read_names(location, encoding):
        kind = (as_text(entry.get("kind")) or "").lower()
        if kind and kind not in KINDS:
            raise LabelmillError(f"{location}, {entry['name']}: the kind {kind!r} is not one of {', '.join(KINDS)}.")
        if entry["name"]:
            tags.append(Tag(entry["name"], kind or None, tuple(listed(entry.get("synonyms")))))
    return tags
