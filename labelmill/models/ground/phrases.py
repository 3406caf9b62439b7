"""The phrases of a caption that can have a box, each with its exact place in the caption."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from labelmill.models.shared.word_lists import boxless_words

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

MAX_CAPTION_CHARACTERS = 100_000
_MAX_WORDS = 5
_MODIFIERS = {"amod", "compound", "nmod"}
_BOXLESS_ENTITIES = {"DATE", "TIME", "MONEY", "PERCENT", "GPE", "EVENT"}
UNSEEN_QUALITIES = set("other several many few various multiple different same own next single".split())  # noqa: SIM905
_DEPICTIONS = {"photo", "photograph", "picture", "image", "portrait", "illustration", "closeup", "vector", "herd"}
_PLURAL_ONLY = {"clothes", "jeans", "pants", "shorts", "trousers", "sunglasses", "leaves"}  # or given a wrong lemma
_NOT_PROSE = re.compile(r"&#?\w+;|</?\w[^<>]*>|https?://\S+|www\.\S+|[\s\x00-\x1f]")


class Phrase(NamedTuple):
    text: str  # caption[start:end], in lower case
    start: int
    end: int
    singular: str  # the same with its head in the singular, which is what one box shows


class PhraseFinder:
    def __init__(self, model_folder: str) -> None:
        import spacy

        self._parser = spacy.load(model_folder)
        self.boxless = boxless_words()

    def parse(self, captions: list[str]) -> "Iterator[Doc]":
        return iter(self._parser.pipe(map(_parseable, captions)))

    def __call__(self, captions: list[str]) -> list[list[Phrase]]:
        """Each distinct phrase of each caption, at its first place."""
        found = []
        for caption, parsed in zip(captions, self.parse(captions)):
            distinct: dict[str, Phrase] = {}
            for phrase in self._phrases(caption, parsed):
                distinct.setdefault(phrase.text, phrase)
            found.append(list(distinct.values()))
        return found

    def _phrases(self, caption: str, parsed: "Doc") -> Iterator[Phrase]:
        for head in filter(self.can_have_a_box, parsed):
            start, end = first_word(caption, head).idx, head.idx + len(head)
            yield Phrase(caption[start:end].lower(), start, end, (caption[start : head.idx] + singular(head)).lower())

    def can_have_a_box(self, word: "Token") -> bool:
        if word.pos_ not in ("NOUN", "PROPN") or len(word) < 2 or not any(map(str.isalpha, word.text)):
            return False
        described = word.head
        modifies = word.dep_ in _MODIFIERS | {"npadvmod"} and word.i < described.i and _joined(word, described)
        if modifies and described.lemma_.lower() not in _DEPICTIONS and not _is_a_deed(described):
            return False
        named = word.ent_type_ in _BOXLESS_ENTITIES and (word.pos_ == "PROPN" or word.ent_type_ != "GPE")
        return not named and not {word.lemma_.lower(), word.lower_} & self.boxless


def singular(noun: "Token") -> str:
    return noun.lemma_ if noun.tag_ == "NNS" and noun.lower_ not in _PLURAL_ONLY else noun.text


def _parseable(caption: str) -> str:
    """The caption as the parser reads best, with every character still in its place."""
    text = _NOT_PROSE.sub(lambda match: " " * len(match.group()), caption)
    words = [word for word in text.split() if word[0].isalpha()]
    if 2 * sum(word[0].isupper() for word in words) > len(words):  # a headline would be all proper nouns
        text = "".join(letter.lower()[0] for letter in text)
    return text


def _is_a_deed(word: "Token") -> bool:
    """Whether a word is really a verb. Captions lack "is", so "kitten walking" often parses as a compound."""
    return word.lower_.endswith("ing") and word.pos_ == "VERB" and word.i > 0 and word.nbor(-1).pos_ == "NOUN"


def _joined(first: "Token", last: "Token") -> bool:
    """Whether only further modifiers stand between two words."""
    between: Iterable[Token] = first.doc[first.i + 1 : last.i]
    return all(word.dep_ in _MODIFIERS or word.text == "-" for word in between)


def first_word(caption: str, head: "Token") -> "Token":
    """Reach left over adjectives and nouns that describe the head; not over articles, numbers or owners."""
    first = head
    for word in reversed(head.doc[max(0, head.i - _MAX_WORDS + 1) : head.i]):
        hyphenated = "-" in (word.text, first.text) and not word.whitespace_
        joins = word.dep_ == "cc" and first.dep_ == "conj" and first != head  # as in "black and white cat"
        describes = (joins or word.dep_ in _MODIFIERS | {"npadvmod", "conj"}) and head.is_ancestor(word)
        describes = describes and word.is_alpha and not _is_a_deed(word)
        plain_gap = caption[word.idx + len(word) : first.idx] in ("", " ")
        if not (plain_gap and (hyphenated or describes)) or word.lower_ in UNSEEN_QUALITIES:
            break
        first = word
    return first.nbor() if first.text == "-" or (first.dep_ == "cc" and first != head) else first
