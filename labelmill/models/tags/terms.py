"""What a caption says is there: objects, scenes, attributes and actions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from labelmill.models.ground.phrases import UNSEEN_QUALITIES, PhraseFinder, first_word, singular
from labelmill.models.shared.word_lists import scene_words

if TYPE_CHECKING:
    from spacy.tokens import Doc, Token

_DENIALS = {"no", "without", "not", "n't"}
_MISTAKEN_LEMMAS = {"swinge": "swing", "singe": "sing"}
_EMPTY_VERBS = {"be", "have", "do", "get", "go", "make", "take", "use", "show", "see", "look", "appear", "seem", "put"}


class Term(NamedTuple):
    kind: str
    words: list[str]  # lemmas: any modifiers, and then the head
    compound: int  # how many of the last words make one noun
    adjectives: list[bool]  # per word


class TermFinder(PhraseFinder):
    def terms(self, captions: list[str]) -> list[list[Term]]:
        return [list(self._terms(caption, parsed)) for caption, parsed in zip(captions, self.parse(captions))]

    def kinds(self, names: list[str]) -> list[str]:
        """The kind of each tag that no caption has named, from the bare name. In doubt, an object."""
        heads = [parsed[-1] for parsed in self.parse(names)]
        return [self._kind_alone(head) for head in heads]

    def _kind_alone(self, head: "Token") -> str:
        if head.lower_ in scene_words() or head.lower_ in self.boxless:
            return "scene"
        if head.tag_ == "VBG" and head.lower_.endswith("ing"):
            return "action"
        return "attribute" if head.pos_ in ("ADJ", "ADV") else "object"

    def _terms(self, caption: str, parsed: "Doc") -> Iterator[Term]:
        _recover_verbs(parsed)
        for word in parsed:
            if not word.is_alpha or _is_denied(word):
                continue
            is_head = word.pos_ in ("NOUN", "PROPN") and word.dep_ != "compound"
            scene = singular(word).lower() in scene_words() and is_head
            if scene or self.can_have_a_box(word):
                before = [one for one in parsed[first_word(caption, word).i : word.i] if one.is_alpha]
                nouns = next((n for n, one in enumerate(reversed(before)) if one.dep_ != "compound"), len(before))
                words = [*(one.lower_ for one in before), singular(word).lower()]
                adjectives = [*(one.pos_ == "ADJ" for one in before), False]
                yield Term("scene" if scene else "object", words, 1 + nouns, adjectives)
            elif word.pos_ == "VERB" and (lemma := word.lemma_.lower()) not in _EMPTY_VERBS:
                yield Term("action", [_MISTAKEN_LEMMAS.get(lemma, lemma)], 1, [False])
            elif (
                word.dep_ == "acomp" and word.pos_ == "ADJ" and word.lower_ not in {*UNSEEN_QUALITIES, "ready", "able"}
            ):
                yield Term("attribute", [word.lower_], 1, [False])


def _recover_verbs(parsed: "Doc") -> None:
    """Correct the parser where it takes "a dog runs" for a plural noun, which "a" rules out."""
    for word in parsed[1:]:
        subject, before = word.nbor(-1), list(word.lefts)
        singular_article = any(one.lower_ in ("a", "an", "one") for one in before)
        counted = any(one.lower_ in ("few", "couple", "dozen", "group") for one in before)
        if word.tag_ == "NNS" and subject.dep_ == "compound" and singular_article and not counted:
            for modifier in before[:-1]:
                modifier.head = subject
            word.pos_, subject.dep_ = "VERB", "nsubj"


def _is_denied(word: "Token") -> bool:
    """Whether the caption negates a word, as in "no shoes", "without a hat" and "is not red"."""
    near = [*word.children, word.head, *(word.head.children if word.dep_ == "acomp" else ())]
    return any(one.lower_ in _DENIALS for one in near)
