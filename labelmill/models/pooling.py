"""Averages under masks. A mask travels as its coverage: the share of each cell of a fixed grid that it covers."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

GRID = 56


def coverage(masks: Sequence[np.ndarray]) -> Tensor:
    """From bool masks of any sizes, uint8 [R, GRID, GRID]. Rounds up, so that no mask vanishes."""
    shares = [F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), GRID) for mask in masks]
    return torch.cat([torch.empty(0, GRID, GRID), *shares]).mul(255).ceil().to(torch.uint8)


def with_whole_image(coverages: Tensor) -> Tensor:
    """Put a mask of everything first: [R, GRID, GRID] -> [1 + R, GRID, GRID]."""
    return torch.cat([coverages.new_full((1, GRID, GRID), 255), coverages])


def cell_weights(coverages: Tensor, height: int, width: int, mode: str = "area") -> Tensor:
    """How much of each cell of a coarse map lies under each mask, from 0 to about 1: float [R, height * width].

    In "linear" mode, the weighted mean of the cells equals the mean of the bilinearly enlarged map under the mask.
    """
    down, across = (_enlargement(cells, mode, coverages.device) for cells in (height, width))
    return (down @ coverages.float() @ across.T).flatten(1) * (height * width / (255 * GRID**2))


@cache
def _enlargement(cells: int, mode: str, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(cells, device=device)[None], GRID, mode=mode)[0]


def pool(weights: Tensor, cells: Tensor) -> Tensor:
    """weights: [..., N]; cells: [N, D]; returns float [..., D]. An empty mask gives zeros."""
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)) @ cells.float()


def drop_patches(weights: Tensor, views: int, share: float, seed: int) -> Tensor:
    """[R, N] -> [R, 1 + views, N]: the weights themselves, then copies with a random share of patches dropped."""
    noise = torch.rand(len(weights), views, weights.shape[1], generator=torch.Generator().manual_seed(seed))
    dropped = weights[:, None] * (noise.to(weights.device) >= share)
    dropped = torch.where(dropped.sum(2, keepdim=True) > 0, dropped, weights[:, None])
    return torch.cat([weights[:, None], dropped], 1)


def overlaps(coverages: Tensor) -> Tensor:
    """The IoU of every pair of masks: float [R, R]."""
    cells = coverages.flatten(1).float()
    shared = torch.minimum(cells[:, None], cells).sum(2)
    return shared / (cells.sum(1)[:, None] + cells.sum(1) - shared).clamp(min=1)
