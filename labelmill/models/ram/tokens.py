"""BERT's word pieces, with the two marks that RAM adds after them."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from labelmill.models.ram.captioner import LENGTH, PROMPT
from labelmill.models.shared.weights import fetch_tokenizer

_MOST_WORDS = 30


class WordPieces:
    def __init__(self, name: str) -> None:
        self._tokenizer = fetch_tokenizer(name)
        self._decoding, self._encoding = len(self._tokenizer), len(self._tokenizer) + 1
        self.size: int = len(self._tokenizer) + 2
        self.end: int = self._tokenizer.sep_token_id
        self.prompt = [self._decoding, *self._tokenizer(PROMPT, add_special_tokens=False).input_ids]

    def _encode(self, texts: list[str], first: int) -> Tensor:
        rows = [[first, *row[1:][: LENGTH - 2][: len(row) - 2], self.end] for row in self._tokenizer(texts).input_ids]
        return torch.tensor([row + [0] * (LENGTH - len(row)) for row in rows])

    def tags(self, names: Sequence[Sequence[str]]) -> Tensor:
        return self._encode([" | ".join(some) for some in names], self._encoding)

    def captions(self, captions: Sequence[str]) -> Tensor:
        words = (re.sub(r'[.!"()*#:;~]', " ", caption.lower()).split()[:_MOST_WORDS] for caption in captions)
        return self._encode([PROMPT + " ".join(some) for some in words], self._decoding)

    def text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([one for one in tokens if one < self._decoding], skip_special_tokens=True)
