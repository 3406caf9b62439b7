"""The backbone's features in and around boxes."""

import torch
from torch import Tensor
from torch.nn import functional as F

_RING = 1.6  # the size of a box with its surroundings


def scaled(corners: Tensor, factor: float) -> Tensor:
    centres = ((corners[:, :2] + corners[:, 2:]) / 2).repeat(1, 2)
    return centres + (corners - centres) * factor


def sides(corners: Tensor) -> Tensor:
    return (corners[:, 2:] - corners[:, :2]).clamp(min=1e-3)


class RegionFeatures:
    """Means of a map [G, G, D] under boxes, from its summed-area table. Corners are fractions."""

    def __init__(self, patches: Tensor) -> None:
        patches = F.normalize(patches.float(), dim=2)
        self._grid, self._mean = len(patches), patches.mean((0, 1))
        # Without their mean the sums stay small, so that float32 keeps their differences.
        self._table = F.pad((patches - self._mean).cumsum(0).cumsum(1), (0, 0, 1, 0, 1, 0)).flatten(0, 1)

    def inside(self, corners: Tensor) -> Tensor:
        return self._direction(*self._sums(corners))

    def around(self, corners: Tensor) -> Tensor:
        (outer, outer_area), (inner, inner_area) = self._sums(scaled(corners, _RING)), self._sums(corners)
        return self._direction(outer - inner, outer_area - inner_area)

    def _direction(self, sums: Tensor, areas: Tensor) -> Tensor:
        return F.normalize(sums / areas.clamp(min=0.01) + self._mean)

    def _sums(self, corners: Tensor) -> tuple[Tensor, Tensor]:
        """Each box's sum, and its area in cells. Between its points the table is bilinear, so both are exact."""
        edges = corners.clamp(0, 1) * self._grid
        cells = edges.floor().clamp(max=self._grid - 1)
        beyond = edges - cells
        places = torch.stack([cells, cells + 1], 2).long()
        shares = torch.stack([1 - beyond, beyond], 2) * edges.new_tensor([-1, -1, 1, 1])[:, None]
        points = places[:, 1::2].flatten(1)[:, :, None] * (self._grid + 1) + places[:, 0::2].flatten(1)[:, None]
        weights = shares[:, 1::2].flatten(1)[:, :, None] * shares[:, 0::2].flatten(1)[:, None]
        sums = F.embedding_bag(points.flatten(1), self._table, per_sample_weights=weights.flatten(1), mode="sum")
        return sums, (edges[:, 2:] - edges[:, :2]).prod(1, keepdim=True)
