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
        """`dtype` is that of the rough pass. None stands for int8, which is for CPUs without bfloat16."""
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
        images = tokens.to(self._dtype).split(len(tokens) if tokens.is_cuda else 1)
        logits = torch.cat([torch.cat([self._rough(some, chunk) for chunk in self._chunks], 1) for some in images])
        if self._rough is not self._exact:
            for image, doubtful in enumerate((logits - thresholds).abs() < _DOUBTFUL_LOGITS):
                if doubtful.any():
                    logits[image, doubtful] = self._exact(tokens[image, None].float(), self._queries[doubtful])[0]
        return logits
