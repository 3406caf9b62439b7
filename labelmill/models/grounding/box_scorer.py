"""How well an image matches its caption, and each box its phrase, on a scale that suits any image-text model."""

from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor

from labelmill.models.scorer import Scorer
from labelmill.models.texts import TextMemo

_PROMPT = "a photo of a {}."
_WORDS_PER_PIECE, _PIECES = 40, 8  # a text tower reads about 60 tokens


class Match(NamedTuple):
    similarity: Tensor  # the cosine
    rank: Tensor  # the share of a fixed bank of unrelated phrases that it beats on the same picture


def phrase_bank() -> list[str]:
    return files(__package__).joinpath("phrase_bank.txt").read_text().splitlines()


class BoxScorer:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._bank = scorer.embed_vocabulary([_PROMPT.format(phrase) for phrase in phrase_bank()])
        self.phrases = TextMemo(lambda phrases: scorer.embed_texts([_PROMPT.format(phrase) for phrase in phrases]))

    def captions(self, captions: Sequence[str]) -> Sequence[Tensor]:
        """Per caption, [pieces, D]: a long one is read in pieces."""
        pieces = [_pieces(caption) for caption in captions]
        return self._scorer.embed_texts([piece for some in pieces for piece in some]).split(list(map(len, pieces)))

    def match(self, pictures: Tensor, texts: Tensor) -> Match:
        """pictures: [N, D]; texts: [T, D]; returns [N, T] each."""
        similarity = pictures @ texts.T
        beaten = torch.searchsorted((pictures @ self._bank.T).sort(1).values, similarity + 1e-3)  # a phrase ties itself
        return Match(similarity, beaten / len(self._bank))


def box_weights(corners: Tensor, side: int) -> Tensor:
    """How much of each cell of a square grid each box covers. corners: [N, 4] as shares; returns [N, side * side]."""
    edges = torch.arange(side, device=corners.device)
    low, high = (corners * side)[:, :2, None], (corners * side)[:, 2:, None]
    across, down = (torch.minimum(edges + 1, high) - torch.maximum(edges, low)).clamp(min=0).unbind(1)
    return (down[:, :, None] * across[:, None, :]).flatten(1)


def _pieces(caption: str) -> list[str]:
    words = caption.split()[: _WORDS_PER_PIECE * _PIECES]
    return [" ".join(words[start : start + _WORDS_PER_PIECE]) for start in range(0, len(words), _WORDS_PER_PIECE)]
