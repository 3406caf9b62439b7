"""The CRF as whole-batch tensor operations, for a GPU. The batch's images lie in one lattice, but share no vertex."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.crf import terms
from labelmill.models.crf.terms import CORNERS
from labelmill.models.shared.device import upload

_IMAGE_HASH = 0x2545F4914F6CDD1D


def solve(images: Tensor, masks: Tensor) -> Tensor:
    """images: uint8 [B, H, W, 3]; masks: bool [B, R, H, W]."""
    lattice = _BatchLattice(images)
    down, across = (_smoothing(length, masks.device) for length in masks.shape[2:])
    unary = masks.transpose(0, 1).contiguous() * 2.0 - 1
    logits = unary
    for _ in range(terms.STEPS):
        spins = torch.tanh(logits / 2)
        logits = unary.add(down @ spins @ across, alpha=terms.SMOOTH_WEIGHT)
        logits.add_(lattice.filter(spins.flatten(1)).view_as(spins), alpha=terms.APPEARANCE_WEIGHT)
    return logits.transpose(0, 1) > 0


@lru_cache(8)
def _smoothing(length: int, device: torch.device) -> Tensor:
    """The normalised Gaussian along one side, as a banded matrix."""
    apart, scale = np.subtract.outer(np.arange(length), np.arange(length)), terms.smooth_normaliser(length)
    taps = terms.TAPS.take(apart + terms.RADIUS, mode="clip") * (abs(apart) <= terms.RADIUS)
    return upload(taps * np.outer(scale, scale), device)


class _BatchLattice:
    def __init__(self, images: Tensor) -> None:
        hashes, self._weights = _enclose(images)
        vertices, corners = hashes.flatten().unique(return_inverse=True)
        self._corners, self._size = corners.int(), len(vertices) + 1  # the last stands for a missing neighbour
        steps = upload(np.stack([terms.STEP_HASH, -terms.STEP_HASH], 1), images.device)
        wanted = vertices + steps[..., None]
        found = torch.searchsorted(vertices, wanted).clamp_(max=len(vertices) - 1)
        self._neighbours = F.pad(found.where(vertices[found] == wanted, len(vertices)), (0, 1), value=len(vertices))
        self._weights = self._weights * self.filter(torch.ones_like(self._weights[:1])).rsqrt()

    def filter(self, values: Tensor) -> Tensor:
        """The Gaussian over position and colour, of each row of float [R, pixels]."""
        fractions = (values[:, None] * self._weights).flatten(1)
        held = values.new_zeros(len(values), self._size).index_add_(1, self._corners, fractions)
        for pairs in self._neighbours:
            held = held.add(held[:, pairs].sum(1), alpha=0.5)
        return held.index_select(1, self._corners).view(len(values), CORNERS, -1).mul_(self._weights).sum(1)


def _enclose(images: Tensor) -> tuple[Tensor, Tensor]:
    """The hashes of the vertices around each pixel, and their barycentric weights: [6, pixels] each."""
    device, (count, height, width, _) = images.device, images.shape
    number, y, x = torch.meshgrid(*(torch.arange(n, device=device) for n in (count, height, width)), indexing="ij")
    features = torch.cat([torch.stack([x, y]).float(), images.permute(3, 0, 1, 2).float()]).flatten(1)
    axis, feature = np.ogrid[:CORNERS, 1:CORNERS]
    elevation = ((axis < feature) - axis * (axis == feature)).astype(np.float32) * terms.SCALES
    elevated = upload(elevation, device) @ features

    nearest = (elevated + 0.5).floor_()
    offset = elevated - nearest
    # Of two equal offsets, the earlier axis counts as the larger.
    later = upload(axis > axis.T, device)[..., None]
    ahead = torch.where(later, offset >= offset[:, None], offset > offset[:, None])
    place = ahead.sum(1, dtype=torch.int32) + nearest.sum(0).int()
    wrap = (place < 0).int() - (place >= CORNERS).int()
    rank = (CORNERS - 1 - place - CORNERS * wrap).long()

    axis_hash, step_hash = (upload(one, device)[:, None] for one in (CORNERS * terms.AXIS_HASH, terms.STEP_HASH))
    first = ((nearest.long() + wrap) * axis_hash).sum(0) + number.flatten() * _IMAGE_HASH
    steps = torch.empty_like(rank).scatter_(0, rank, step_hash.expand_as(rank))
    ordered = torch.empty_like(offset).scatter_(0, rank, offset - wrap)
    return torch.cat([first[None], steps[:-1]]).cumsum(0), ordered.diff(dim=0, prepend=ordered[-1:] - 1)
