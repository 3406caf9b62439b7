"""Where models run, and in which precision."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def inference_dtype(device: torch.device, precision: str) -> torch.dtype:
    """'auto' takes bfloat16 only where the hardware has it: emulated, it is five times slower than float32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again costs a CPU a third of its time."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(AttributeError):
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


def to_batch(images: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float], like: Tensor) -> Tensor:
    """Normalise uint8 [H, W, 3] images on the device of `like`, into its dtype. Returns [B, 3, H, W]."""
    pixels = torch.from_numpy(np.stack(images)).to(like.device).float()
    shift, scale = (255 * torch.tensor(values, device=like.device) for values in (mean, std))
    return pixels.sub_(shift).div_(scale).to(like.dtype).permute(0, 3, 1, 2)
