"""The dense CRF (Krähenbühl and Koltun, 2011) with two labels, which moves a coarse mask onto the image's edges.

A pixel's state is its spin: P(object) - P(background). All masks of an image share one lattice.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from labelmill.models.crf import on_device

_PIXELS_AT_ONCE = 1 << 22  # which take about 2 GB


def refine(image: Tensor, masks: Tensor) -> Tensor:
    """Run the CRF on each mask. image: uint8 [H, W, 3]; masks: bool [R, H, W]; returns bool [R, H, W]."""
    if image.dtype != torch.uint8 or image.shape != (*masks.shape[1:], 3):
        raise ValueError(f"Masks {tuple(masks.shape)} need a uint8 [H, W, 3] image, not {image.dtype} {image.shape}.")
    return refine_batch(image[None].to(masks.device), masks[None].bool())[0]


@torch.no_grad()
def refine_batch(images: Tensor, masks: Tensor) -> Tensor:
    """The same for images [B, H, W, 3] and masks [B, R, H, W], on their device."""
    if not masks.numel():
        return masks
    if not masks.is_cpu:
        count = max(1, _PIXELS_AT_ONCE // masks.shape[2:].numel())
        return torch.cat(list(map(on_device.solve, images.split(count), masks.split(count))))
    from labelmill.models.crf import on_cpu

    with ThreadPoolExecutor(count := min(len(images), torch.get_num_threads())) as threads:
        each: Any = threads.map if count > 1 else map  # a new thread's memory is slow to touch
        solved = each(on_cpu.solve, images.contiguous().numpy(), masks.contiguous().numpy())
        return torch.stack(list(map(torch.from_numpy, solved)))
