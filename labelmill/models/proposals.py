"""From patch cuts to pixel masks."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from labelmill.models.crf import refine


def pixel_masks(image: np.ndarray, cuts: Tensor, crf: list[bool]) -> list[np.ndarray]:
    """Enlarge the cuts to the image, and refine those that `crf` marks. Empty and unstable masks are dropped.

    image: uint8 [S, S, 3]; cuts: bool [R, H, H] on the CPU, where H divides S.
    """
    if all(np.ptp(image[..., channel]) <= 2 for channel in range(3)):
        return []  # the backbone's position codes would make objects of one flat colour
    patch = len(image) // cuts.shape[1]
    coarse = cuts.numpy().repeat(patch, 1).repeat(patch, 2)
    refined = iter(refine(torch.from_numpy(image), torch.from_numpy(coarse[crf])).numpy())
    masks = []
    for before, wanted in zip(coarse, crf):
        mask = _fill_holes(next(refined)) if wanted else before
        if mask.any() and 2 * np.count_nonzero(mask & before) >= np.count_nonzero(mask | before):
            masks.append(mask)
    return masks


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """As scipy's binary_fill_holes, in one pass."""
    background, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return background[1:-1, 1:-1] != 1
