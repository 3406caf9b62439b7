"""The dense CRF (Krähenbühl and Koltun, 2011) with two labels, which moves a coarse mask onto the image's edges.

A pixel's state is its spin: P(object) - P(background). All masks of an image share one lattice.
"""

import numpy as np
import torch
from torch import Tensor

from labelmill.models.lattice import Lattice, blur, build_lattice, gather, kernel, splat

_STEPS = 10
_SMOOTH_SIGMA, _SMOOTH_WEIGHT = 3.0, 7.0
_APPEARANCE_SIGMA_XY, _APPEARANCE_SIGMA_RGB, _APPEARANCE_WEIGHT = 50.0, 5.0, 10.0

_RADIUS = 7
_TAPS = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SMOOTH_SIGMA) ** 2).astype(np.float32)

# Most pixels are soon certain. Past this logit, a pixel's appearance term is read again only in the full steps.
_CERTAIN = 8.0
_FULL_STEPS = (0, 1, 4)


def refine(image: Tensor, masks: Tensor) -> Tensor:
    """Run the CRF on each mask. image: uint8 [H, W, 3]; masks: bool [R, H, W]; returns bool [R, H, W]."""
    if image.dtype != torch.uint8 or image.shape != (*masks.shape[1:], 3):
        raise ValueError(f"Masks {tuple(masks.shape)} need a uint8 [H, W, 3] image, not {image.dtype} {image.shape}.")
    coarse = masks.bool().cpu().contiguous().numpy()
    refined = np.zeros_like(coarse)
    present = np.flatnonzero(coarse.any((1, 2)))
    if len(present):
        lattice = build_lattice(image.cpu().contiguous().numpy(), _APPEARANCE_SIGMA_XY, _APPEARANCE_SIGMA_RGB)
        down, across = (_smooth_normaliser(length) for length in coarse.shape[1:])
        for index in present:
            refined[index] = _mean_field(lattice, coarse[index], down, across)
    return torch.from_numpy(refined).to(masks.device)


def _smooth_normaliser(length: int) -> np.ndarray:
    return np.convolve(np.ones(length, np.float32), _TAPS)[_RADIUS:-_RADIUS] ** -0.5


@kernel
def _mean_field(lattice: Lattice, mask: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    corners, weights, neighbours = lattice
    height, width = mask.shape
    spins, appearance = np.empty((height, width), np.float32), np.zeros((height, width), np.float32)
    splatted = np.zeros(neighbours.shape[1], np.float32)
    for y in range(height):
        for x in range(width):
            spins[y, x] = _spin(np.float32(1 if mask[y, x] else -1))
            splat(corners, weights, splatted, y * width + x, spins[y, x])

    smoothed = np.zeros((height + 2 * _RADIUS, width), np.float32)
    padded = np.zeros(width + 2 * _RADIUS, np.float32)
    local, fresh = np.empty(width, np.float32), np.empty(width, np.float32)
    chosen = np.empty(width + 1, np.uint32)
    for step in range(_STEPS):
        blurred = blur(lattice, splatted)
        for y in range(height):
            for x in range(width):
                padded[x + _RADIUS] = spins[y, x] * across[x] * down[y]
            _convolve(padded, 1, smoothed[y + _RADIUS])
        certain = np.float32(1e9 if step in _FULL_STEPS else _CERTAIN)
        for y in range(height):
            row, seen, first = spins[y], appearance[y], y * width
            _convolve(smoothed.ravel()[first:], width, local)
            scale = np.float32(_SMOOTH_WEIGHT) * down[y]
            for x in range(width):
                local[x] = local[x] * across[x] * scale + np.float32(1 if mask[y, x] else -1)

            count = 0
            for x in range(width):
                chosen[count] = x
                count += abs(local[x] + seen[x]) < certain
            for x in chosen[:count]:
                seen[x] = np.float32(_APPEARANCE_WEIGHT) * gather(corners, weights, blurred, first + x)
            for x in range(width):
                fresh[x] = _spin(local[x] + seen[x])

            # The filter is linear, so only changes need to reach the lattice.
            count = 0
            for x in range(width):
                chosen[count] = x
                count += abs(fresh[x] - row[x]) > np.float32(0.004)
            for x in chosen[:count]:
                splat(corners, weights, splatted, first + x, fresh[x] - row[x])
                row[x] = fresh[x]
    return spins > 0


@kernel
def _convolve(values: np.ndarray, stride: int, out: np.ndarray) -> None:
    for x in range(len(out)):
        total = np.float32(0)
        for tap in range(2 * _RADIUS + 1):
            total += _TAPS[tap] * values[np.uint64(x + tap * stride)]
        out[x] = total


@kernel
def _spin(logit: np.float32) -> np.float32:
    """tanh(logit / 2) by its Padé approximant, which vectorises."""
    half = min(max(logit * np.float32(0.5), np.float32(-3.6)), np.float32(3.6))
    square = half * half
    above = np.float32(945) + square * (np.float32(105) + square)
    return half * above / (np.float32(945) + square * (np.float32(420) + np.float32(15) * square))
