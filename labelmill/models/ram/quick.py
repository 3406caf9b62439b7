"""Tagging against thousands of tags: a rough pass over all of them, and an exact one over those near a threshold."""

import warnings
from copy import deepcopy

import torch
from torch import Tensor, nn

from labelmill.models.ram.network import Decoder

_TAGS_AT_ONCE_ON_A_CPU = 1024  # so that the hidden layer stays in the cache
_DOUBTFUL_LOGITS = 0.25


class QuickDecoder:
    def __init__(self, decoder: Decoder, queries: Tensor, dtype: torch.dtype | None) -> None:
        """`dtype` is that of the rough pass. None stands for int8, which is for x86 CPUs without bfloat16."""
        self._exact, self._queries, self._dtype = decoder, queries, dtype or torch.float32
        self._rough = deepcopy(decoder).to(self._dtype) if dtype != torch.float32 else decoder
        if dtype is None:
            with warnings.catch_warnings(action="ignore"):
                per_row = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
                self._rough.layers = torch.ao.quantization.quantize_dynamic(self._rough.layers, per_row)
        self._chunks = queries.to(self._dtype).split(len(queries) if queries.is_cuda else _TAGS_AT_ONCE_ON_A_CPU)

    @torch.inference_mode()
    def __call__(self, tokens: Tensor, thresholds: Tensor) -> Tensor:
        """tokens: [B, N, D]; thresholds: logits [B, C]; returns logits [B, C]."""
        count = len(tokens) if tokens.is_cuda else 1
        return torch.cat(list(map(self._decode, tokens.split(count), thresholds.split(count))))

    def _decode(self, tokens: Tensor, thresholds: Tensor) -> Tensor:
        logits = torch.cat([self._rough(tokens.to(self._dtype), chunk) for chunk in self._chunks], 1)
        if self._rough is not self._exact:
            doubtful = ((logits - thresholds).abs() < _DOUBTFUL_LOGITS).any(0).nonzero()[:, 0]
            if len(doubtful):
                logits[:, doubtful] = self._exact(tokens.float(), self._queries[doubtful])
        return logits
