from typing import Any

import torch
from torch import Tensor, nn

from labelmill.errors import LabelmillError


def load_transformer(kind: Any, folder: str, device: torch.device, dtype: torch.dtype, **options: Any) -> Any:
    """`kind.from_pretrained`, but quiet, and missing weights are an error rather than random."""
    from transformers import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    model, loading = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **options)
    if loading["missing_keys"]:
        raise LabelmillError(f"{folder} lacks weights, such as {min(loading['missing_keys'])}.")
    return model.to(device).eval().requires_grad_(False)


def build_timm(described: dict[str, Any], folder: str | None, **options: Any) -> Any:
    """With the weights in `folder`, or else random ones. `described` is as `Weights.timm_description` gives it."""
    import timm

    name = f"local-dir:{folder}" if folder else described["architecture"]
    return timm.create_model(name, pretrained=bool(folder), **described["arguments"] | options)


class Normalise(nn.Module):
    """Pixels [B, 3, H, W], from 0 to `white`, as a described timm model takes them."""

    mean: Tensor
    std: Tensor

    def __init__(self, described: dict[str, Any], white: int = 255) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, white * torch.tensor(described[name]).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std
