"""Averages under masks. A mask is stored as its coverage: the fraction of each cell of a fixed grid that it covers."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.device import upload

GRID = 56
_NOISE_LENGTH = 1_000_003


def coverage(masks: Tensor) -> Tensor:
    """From bool masks [..., R, H, W], uint8 [..., R, GRID, GRID]. Rounds up, so that no mask vanishes."""
    return F.adaptive_avg_pool2d(masks.float(), GRID).mul(255).ceil().to(torch.uint8)


def with_whole_image(coverages: Tensor) -> Tensor:
    """Put a mask of everything first: [..., R, GRID, GRID] -> [..., 1 + R, GRID, GRID]."""
    return F.pad(coverages, (0, 0, 0, 0, 1, 0), value=255)


def cell_weights(coverages: Tensor, height: int, width: int, mode: str = "area") -> Tensor:
    """How much of each cell of a coarse map lies under each mask, from 0 to about 1: float [..., H * W].

    In "linear" mode, the weighted mean of the cells equals the mean of the bilinearly enlarged map under the mask.
    """
    down, across = (_enlargement(cells, mode, coverages.device) for cells in (height, width))
    return (down @ coverages.float() @ across.T).flatten(-2) * (height * width / (255 * GRID**2))


@cache
def _enlargement(cells: int, mode: str, device: torch.device) -> Tensor:
    return F.interpolate(torch.eye(cells, device=device)[None], GRID, mode=mode)[0]


def pool(weights: Tensor, cells: Tensor) -> Tensor:
    """weights: [..., R, N]; cells: [..., N, D]; returns float [..., R, D]. An empty mask gives zeros."""
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)) @ cells.float()


def drop_patches(weights: Tensor, views: int, fraction: float, seeds: Sequence[int]) -> Tensor:
    """[B, R, N] -> [B, R, 1 + views, N]: the weights themselves, then copies with random patches dropped."""
    (images, masks, patches), device, whole = weights.shape, weights.device, weights[:, :, None]
    places = upload(seeds, device)[:, None] + torch.arange(masks * views * patches, device=device)
    dropped = whole * (_noise(device)[places % _NOISE_LENGTH].view(images, masks, views, patches) >= fraction)
    return torch.cat([whole, torch.where(dropped.sum(3, keepdim=True) > 0, dropped, whole)], 2)


@cache
def _noise(device: torch.device) -> Tensor:
    """A fixed table of noise, in which a seed is an offset. So views depend on neither the batch nor the device."""
    return torch.rand(_NOISE_LENGTH, generator=torch.Generator().manual_seed(0)).to(device)


def box_weights(corners: Tensor, side: int) -> Tensor:
    """How much of each cell of a square grid each box covers: [..., side**2]. corners: [..., 4] as fractions."""
    edges = torch.arange(side, device=corners.device)
    low, high = (corners[..., None] * side).split(2, -2)
    across, down = (torch.minimum(edges + 1, high) - torch.maximum(edges, low)).clamp(min=0).unbind(-2)
    return (down[..., None] * across[..., None, :]).flatten(-2)


def overlaps(coverages: Tensor) -> Tensor:
    """The IoU of every pair of masks: float [R, R]."""
    cells = coverages.flatten(1).float()
    shared = torch.minimum(cells[:, None], cells).sum(2)
    return shared / (cells.sum(1)[:, None] + cells.sum(1) - shared).clamp(min=1)


@cache
def windows(side: int, device: torch.device, across: int = 4, fraction: float = 5 / 14) -> Tensor:
    """Overlapping squares that cover a grid: float [windows, side * side]."""
    length = max(1, round(side * fraction))
    offsets = torch.arange(side) - torch.linspace(0, side - length, across).round()[:, None]
    bands = ((offsets >= 0) & (offsets < length)).float()
    return torch.einsum("ay,bx->abyx", bands, bands).reshape(-1, side * side).to(device)
