"""Tensors with a JSON description, as one safetensors file; and other people's checkpoints, read without their code."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from safetensors import torch as safetensors
from torch import Tensor, nn

from labelmill.errors import LabelmillError


def to_bytes(tensors: dict[str, Tensor], metadata: Mapping[str, object]) -> bytes:
    apart = {name: one.detach().to("cpu", copy=True).contiguous() for name, one in tensors.items()}
    return safetensors.save(apart, {"labelmill": json.dumps(metadata)})


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): one for name, one in tensors.items() if name.startswith(f"{prefix}.")}


def load_exactly(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Load weights, and raise if any is missing, unexpected or of another shape."""
    wanted = {name: one for name, one in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    given = {name: one for name, one in tensors.items() if not name.endswith("num_batches_tracked")}
    faults = {
        "lacks": wanted.keys() - given.keys(),
        "has no place for": given.keys() - wanted.keys(),
        "has another shape for": {
            name for name in wanted.keys() & given.keys() if wanted[name].shape != given[name].shape
        },
    }
    for fault, names in faults.items():
        if names:
            raise LabelmillError(f"The checkpoint does not fit: it {fault} {len(names)} weights, such as {min(names)}.")
    model.load_state_dict(given, strict=False)


class _Inert:
    """Stands in for every class and function that a pickle names. It keeps an object's fields, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})


def read_foreign(data: bytes) -> dict[str, Tensor]:
    """The weights of a safetensors file, a state dict, a checkpoint that holds one, or a whole pickled model."""
    try:
        if data[8:9] == b"{":
            return safetensors.load(data)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in named]):
            content = torch.load(io.BytesIO(data), "cpu", weights_only=True)
        content = next(filter(None, map(content.get, ("ema", "model", "state_dict"))), content)
        tensors = content if isinstance(content, dict) else dict(_weights_of(content, ""))
    except Exception as error:  # torch.load raises many kinds
        refusals = (line for line in str(error).splitlines() if "GLOBAL" in line)
        cause = next(refusals, "it is damaged, or of another kind")
        raise LabelmillError(f"Cannot read it as a checkpoint without running its code: {cause.strip()}.") from None
    return {name.removeprefix("module."): one for name, one in tensors.items() if isinstance(one, Tensor)}


def _weights_of(module: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    yield from ((prefix + name, one) for name, one in (module._parameters | module._buffers).items())
    for name, child in module._modules.items():
        if child is not None:
            yield from _weights_of(child, f"{prefix}{name}.")
