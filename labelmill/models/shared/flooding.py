"""Flood fill, for a batch of grids at once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_SWEEPS_PER_CHECK = 3  # a check waits for the device


def flood(seeds: Tensor, allowed: Tensor) -> Tensor:
    """The allowed cells that are 4-connected to an allowed seed. All three are bool [N, H, W]."""
    if not allowed.is_cpu:
        return _sweep(seeds, allowed)
    from scipy import ndimage

    reached = np.empty(allowed.shape, bool)
    for own, free, target in zip((seeds & allowed).numpy(), allowed.numpy(), reached):
        parts, count = ndimage.label(free)
        seeded = np.zeros(count + 1, bool)
        seeded[parts[own]] = True
        seeded.take(parts, out=target, mode="clip")
    return torch.from_numpy(reached)


def fill_holes(masks: Tensor) -> Tensor:
    """masks: bool [N, H, W]."""
    border = torch.ones_like(masks)
    border[:, 1:-1, 1:-1] = False
    return ~flood(border, ~masks)


def _sweep(seeds: Tensor, allowed: Tensor) -> Tensor:
    """Flood by whole straight runs, along rows and then columns, so a path costs its turns and not its length."""
    runs = [_runs(allowed).flatten(), _runs(allowed.mT).mT.flatten()]
    reached, before = (seeds & allowed).flatten(), None
    while before is None or not torch.equal(before, reached):
        for _ in range(_SWEEPS_PER_CHECK):
            before = reached
            for numbers in runs:
                touched = reached.new_zeros(len(reached) + 1).index_fill_(0, numbers * reached, True)
                touched[:1] = False
                reached = touched[numbers]
    return reached.view(allowed.shape)


def _runs(allowed: Tensor) -> Tensor:
    """Number the runs of allowed cells along each row, from 1. Other cells get 0."""
    starts = allowed & ~F.pad(allowed[..., :-1], (1, 0))
    return starts.flatten().cumsum(0).view(allowed.shape) * allowed
