"""How well an image matches its caption, and each box its phrase, on a scale that suits any image-text model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from labelmill.models.shared.device import padded
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.texts import TextMemo
from labelmill.models.shared.word_lists import phrase_bank

PROMPT = "a photo of a {}."
_WORDS_PER_PIECE, _PIECES = 40, 8  # a text tower reads about 60 tokens


class Match(NamedTuple):
    """The cosine of each picture and text, and its rank among unrelated phrases: [pictures, texts] each."""

    similarity: Tensor  # the cosine
    rank: Tensor  # the fraction of a fixed bank of unrelated phrases that it beats on the same picture


def embed_bank(scorer: Scorer) -> Tensor:
    return scorer.embed_vocabulary([PROMPT.format(phrase) for phrase in phrase_bank()])


class BoxScorer:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._bank = embed_bank(scorer)
        self._phrases = TextMemo(lambda phrases: scorer.embed_texts([PROMPT.format(phrase) for phrase in phrases]))

    def match_phrases(self, pictures: Tensor, phrases: Sequence[Sequence[str]]) -> list[Match]:
        """Per image, its pictures [B, N, D] against its own phrases, on the CPU."""
        return self._match(pictures, phrases, self._phrases)

    def match_captions(self, pictures: Tensor, captions: Sequence[str]) -> list[Match]:
        """The same against the pieces in which a long caption is read."""
        return self._match(pictures, list(map(_pieces, captions)), self._scorer.embed_texts)

    def _match(
        self, pictures: Tensor, texts: Sequence[Sequence[str]], embed: Callable[[Sequence[str]], Tensor]
    ) -> list[Match]:
        counts = list(map(len, texts))
        vectors = embed([text for some in texts for text in some]).split(counts)
        similarity = pictures @ padded(vectors, pictures.device).mT
        beaten = torch.searchsorted((pictures @ self._bank.T).sort(2).values, similarity + 1e-3)  # a phrase ties itself
        both = torch.stack([similarity, beaten / len(self._bank)], 1).cpu()
        return [Match(*own[..., :count]) for own, count in zip(both, counts)]


def _pieces(caption: str) -> list[str]:
    words = caption.split()[: _WORDS_PER_PIECE * _PIECES]
    return [" ".join(words[start : start + _WORDS_PER_PIECE]) for start in range(0, len(words), _WORDS_PER_PIECE)]
