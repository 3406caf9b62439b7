"""Where models run, and in which precision."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from labelmill.errors import LabelmillError

_MOST_THREADS = 8
Pictures = Sequence[np.ndarray] | Tensor
"""uint8 [H, W, 3] each, all of one size."""


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    int8: bool = False  # whether a frozen transformer's linear layers may run in it

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def shortcuts(self) -> AbstractContextManager:
        """The context to run one frozen transformer in, every time."""
        if self.device.type != "cpu" or not (self.int8 or self.dtype == torch.bfloat16) or not _gains_by_shortcuts():
            return nullcontext()
        from labelmill.models.shared.cpu_shortcuts import CpuShortcuts

        return CpuShortcuts(self.int8)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe_device() -> str:
    on_gpu = torch.cuda.is_available()
    return f"{torch.cuda.get_device_name() if on_gpu else 'the CPU'} of {socket.gethostname()}"


def check_gpu() -> None:
    """Raise if torch cannot use this process's GPU. It would otherwise take the CPU without a word."""
    try:
        torch.ones(1, device="cuda").item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        raise LabelmillError(
            f"{socket.gethostname()} has a GPU, but torch {torch.__version__} cannot use it: {cause}\n"
            "Update the driver, or install a torch that was built for it. To work on the CPU, use --preset cpu."
        ) from None


def choose_placement(precision: str, device: torch.device | None = None) -> Placement:
    """The device and precision. 'auto' takes bfloat16 and int8 only where the hardware has them."""
    device = device or best_device()
    if precision != "auto":
        return Placement(device, getattr(torch, precision))
    if device.type == "cuda":
        return Placement(device, torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32)
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    return Placement(device, dtype, int8=_gains_by_shortcuts())


def _gains_by_shortcuts() -> bool:
    """Whether the CPU has AVX-512 VNNI and no AMX. With AMX, torch's own bfloat16 is faster."""
    return torch.cpu._is_vnni_supported() and not torch.cpu._is_amx_tile_supported()


@contextmanager
def every_core() -> Iterator[None]:
    """For a step that runs in one actor while the others wait."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(before, min(_MOST_THREADS, os.cpu_count() or 1)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def upload(values: np.ndarray | Sequence, device: torch.device) -> Tensor:
    """Copy to the device, without waiting for the work that it has queued."""
    return torch.as_tensor(values).to(device, non_blocking=True)


def stacked(pictures: Pictures, device: torch.device) -> Tensor:
    if isinstance(pictures, Tensor):
        return pictures.to(device, non_blocking=True)
    return torch.stack([upload(picture, device) for picture in pictures])


def padded(rows: Sequence[Tensor], device: torch.device) -> Tensor:
    """Each image's rows [N, ...] as one batch [B, N, ...], with zeros where an image has fewer."""
    return pad_sequence(list(rows), batch_first=True).to(device, non_blocking=True)


def to_batch(pictures: Pictures, mean: Sequence[float], std: Sequence[float], like: Tensor) -> Tensor:
    """Normalise them on the device of `like`, into its dtype. Returns [B, 3, H, W]."""
    shift, scale = 255 * upload([mean, std], like.device)
    return stacked(pictures, like.device).float().sub_(shift).div_(scale).to(like.dtype).permute(0, 3, 1, 2)
