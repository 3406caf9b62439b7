"""The CRF in numba, one image at a time. It skips the pixels that are settled, which tensor operations cannot."""

import numpy as np

from labelmill.models.crf.lattice import Lattice, blur, build_lattice, gather, splat
from labelmill.models.crf.terms import APPEARANCE_WEIGHT, RADIUS, SMOOTH_WEIGHT, STEPS, TAPS, smooth_normaliser
from labelmill.models.shared.cpu_kernels import kernel

# Most pixels are soon certain. Past this logit, a pixel's appearance term is read again only in the full steps.
_CERTAIN = 8.0
_FULL_STEPS = (0, 1, 4)


def solve(image: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """image: uint8 [H, W, 3]; masks: bool [R, H, W]."""
    refined, present = np.zeros_like(masks), np.flatnonzero(masks.any((1, 2)))
    if len(present):
        lattice, (down, across) = build_lattice(image), map(smooth_normaliser, masks.shape[1:])
        for index in present:
            refined[index] = _mean_field(lattice, masks[index], down, across)
    return refined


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

    smoothed = np.zeros((height + 2 * RADIUS, width), np.float32)
    padded = np.zeros(width + 2 * RADIUS, np.float32)
    local, fresh = np.empty(width, np.float32), np.empty(width, np.float32)
    chosen = np.empty(width + 1, np.uint32)
    for step in range(STEPS):
        blurred = blur(lattice, splatted)
        for y in range(height):
            for x in range(width):
                padded[x + RADIUS] = spins[y, x] * across[x] * down[y]
            _convolve(padded, 1, smoothed[y + RADIUS])
        certain = np.float32(1e9 if step in _FULL_STEPS else _CERTAIN)
        for y in range(height):
            row, seen, first = spins[y], appearance[y], y * width
            _convolve(smoothed.ravel()[first:], width, local)
            scale = np.float32(SMOOTH_WEIGHT) * down[y]
            for x in range(width):
                local[x] = local[x] * across[x] * scale + np.float32(1 if mask[y, x] else -1)

            count = 0
            for x in range(width):
                chosen[count] = x
                count += abs(local[x] + seen[x]) < certain
            for x in chosen[:count]:
                seen[x] = np.float32(APPEARANCE_WEIGHT) * gather(corners, weights, blurred, first + x)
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
        for tap in range(2 * RADIUS + 1):
            total += TAPS[tap] * values[np.uint64(x + tap * stride)]
        out[x] = total


@kernel
def _spin(logit: np.float32) -> np.float32:
    """tanh(logit / 2) by its Padé approximant, which vectorises."""
    half = min(max(logit * np.float32(0.5), np.float32(-3.6)), np.float32(3.6))
    square = half * half
    above = np.float32(945) + square * (np.float32(105) + square)
    return half * above / (np.float32(945) + square * (np.float32(420) + np.float32(15) * square))
