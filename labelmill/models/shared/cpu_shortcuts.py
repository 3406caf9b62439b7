"""A frozen transformer on a CPU with AVX-512: its linear layers in int8, and its attention in bfloat16 products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from labelmill.models.shared.cpu_kernels import exponentiate, quantise, raw, rescale

_NARROWEST = 256  # a narrower layer costs more to quantise than that saves
_LOGITS_AT_ONCE = 1 << 22  # so that they stay in the cache


class Int8Linear:
    """A linear layer in int8, scaled per output and per token, so no image's result depends on the others."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        steps = weight.abs().amax(1, keepdim=True).float().clamp(min=1e-20) / 127
        levels = (weight / steps).round_()
        biases = torch.zeros(len(weight)) if bias is None else bias.float()
        self._columns = torch.stack([steps[:, 0], levels.sum(1) * steps[:, 0], biases]).numpy()
        self._levels = levels.to(torch.int8).T

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        levels, frames = torch.empty_like(rows, dtype=torch.int8), np.empty((len(rows), 2), np.float32)
        outputs = rows.new_empty(len(rows), self._levels.shape[1])
        quantise(raw(rows), levels.numpy(), frames)
        rescale(torch._int_mm(levels, self._levels).numpy(), frames, self._columns, raw(outputs))
        return outputs.view(*inputs.shape[:-1], -1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Attention on [B, heads, N, D]. torch's own kernel multiplies at the speed of float32 unless the CPU has AMX."""
    heads, shape = max(1, _LOGITS_AT_ONCE // (queries.shape[2] * keys.shape[2])), queries.shape[:3]
    attended, totals = values.new_empty(*shape, values.shape[3]), torch.empty(*shape, 1)
    parts = (whole.flatten(0, 1).contiguous().split(heads) for whole in (queries, keys, values, attended, totals))
    for query, key, value, out, total in zip(*parts):
        logits = query @ key.mT
        exponentiate(raw(logits.flatten(0, 1)), np.float32(scale), total.view(-1).numpy())
        torch.bmm(logits, value, out=out)
    return attended.div_(totals)


class CpuShortcuts(TorchFunctionMode):
    """A context in which any model uses these two, whichever library built it. Its weights must not change."""

    def __init__(self, int8: bool) -> None:
        super().__init__()
        self._layers: dict[Tensor, Int8Linear] = {}
        self._shortcuts: dict[Any, Any] = {F.scaled_dot_product_attention: self._attention}
        if int8:
            self._shortcuts[F.linear] = self._linear

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shortcut = self._shortcuts.get(function)
        result = shortcut(*args, **kwargs or {}) if shortcut else None
        return function(*args, **kwargs or {}) if result is None else result

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        # A head that reads one pooled token is cheap, and nothing after it averages its errors out.
        if not isinstance(weight, nn.Parameter) or min(weight.shape) < _NARROWEST or input.ndim < 3:
            return None
        if weight not in self._layers:
            self._layers[weight] = Int8Linear(weight, bias)
        return self._layers[weight](input) if input.shape[1] > 1 else None

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor | None:
        if query.dtype != torch.bfloat16 or query.ndim != 4 or attn_mask is not None or is_causal or enable_gqa:
            return None
        return attend(query, key, value, scale or query.shape[3] ** -0.5)
