"""What examples teach: a linear map that moves every proposal onto its object, and one that gives it a class."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.ground.grounder import Proposals
from labelmill.models.objects.regions import RegionFeatures, scaled, sides

_EDGE_DEPTH = 0.25  # of a box's side: the strips that are compared on either side of an edge
_FURTHEST_MOVE = 0.75
NEVER = -20.0  # the logit of a class that the examples do not show


class Linear(NamedTuple):
    weight: Tensor  # [D, outputs]
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)


class Head(NamedTuple):
    mover: Linear
    classifier: Linear

    def __call__(self, proposals: Proposals, regions: RegionFeatures) -> tuple[Tensor, Tensor]:
        """The moved corners [N, 4], and their logits [N, C]."""
        corners = moved(proposals.corners, self.mover(edge_features(proposals, regions)))
        return corners, self.classifier(torch.cat(class_features(proposals.tokens, corners, regions), 1))

    def tensors(self) -> dict[str, Tensor]:
        return {f"{part}.{name}": one for part, own in self._asdict().items() for name, one in own._asdict().items()}

    @classmethod
    def of(cls, tensors: dict[str, Tensor], device: torch.device) -> "Head":
        return cls(
            *(Linear(*(tensors[f"{part}.{name}"].to(device) for name in Linear._fields)) for part in cls._fields)
        )


def moved(corners: Tensor, moves: Tensor) -> Tensor:
    """Move each edge by a fraction of its box's side. A box that would vanish stays as it is."""
    found = (corners + moves.clamp(-_FURTHEST_MOVE, _FURTHEST_MOVE) * sides(corners).repeat(1, 2)).clamp(0, 1)
    return found.where((found[:, 2:] > found[:, :2] + 1e-4).all(1, keepdim=True), corners)


def edge_features(proposals: Proposals, regions: RegionFeatures) -> Tensor:
    """The detector's token, the box's size, and for each edge how the features differ across it."""
    corners, steps = proposals.corners, []
    for edge in range(4):
        before, after = corners.clone(), corners.clone()
        place, depth = corners[:, edge], sides(corners)[:, edge % 2] * _EDGE_DEPTH
        before[:, edge % 2], before[:, edge % 2 + 2] = place - depth, place
        after[:, edge % 2], after[:, edge % 2 + 2] = place, place + depth
        steps.append(regions.inside(after) - regions.inside(before))
    return torch.cat([F.normalize(proposals.tokens), 0.1 * sides(corners).log(), *(0.3 * step for step in steps)], 1)


CLASS_FEATURE_WEIGHTS = (1.3, 0.6, 0.5, 0.4, 0.5, 0.5)


def class_features(tokens: Tensor, corners: Tensor, regions: RegionFeatures) -> list[Tensor]:
    """The detector's token; the backbone's features in the box, at its centre, around it and across; its shape."""
    logs = sides(corners).log()
    size, aspect = logs.mean(1, keepdim=True), logs.diff()
    # Bumps, so that a linear model can prefer one size.
    bumps = (-2 * (size - torch.linspace(-4.5, 0, 10, device=size.device)) ** 2).exp()
    shape = torch.cat([bumps, aspect / 2, aspect.abs()], 1)
    inside, centre, around = regions.inside(corners), regions.inside(scaled(corners, 0.5)), regions.around(corners)
    return [F.normalize(tokens), inside, centre, around, F.normalize(inside - around), shape]
