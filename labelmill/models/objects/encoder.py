"""One pass of the detector, the backbone and the scorer over an image, whole or in tiles."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.models.ground.grounder import Proposals
from labelmill.models.objects.proposer import Proposer
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import Pictures, stacked
from labelmill.models.shared.scorer import Scorer

BACKBONE_SIDE = 448
_TILE_OVERLAP = 0.2  # of a tile's side
_EDGE = 0.015  # a box that ends this near a tile's inner edge was cut by it


class Views(NamedTuple):
    """An image as each model takes it."""

    detector: list[np.ndarray]  # the whole image, then any tiles
    backbone: np.ndarray  # a square, as large as all its tiles
    scorer: np.ndarray


class Encoding(NamedTuple):
    """What the models saw in one image."""

    proposals: Proposals
    patches: Tensor  # [G, G, D], the backbone's
    scorer_tokens: Tensor  # [g, g, D]


class Encoder:
    def __init__(self, proposer: Proposer, backbone: Backbone, scorer: Scorer, tiles: int = 1) -> None:
        self._proposer, self._backbone, self._scorer, self._tiles = proposer, backbone, scorer, tiles
        self.side = tiles * max(proposer.side, BACKBONE_SIDE)
        length = 1 / (tiles - (tiles - 1) * _TILE_OVERLAP)
        starts = np.linspace(0, 1 - length, tiles) if tiles > 1 else ()
        self._frames = [(0, 0, 1, 1), *((x, y, x + length, y + length) for y, x in product(starts, starts))]

    def views(self, image: Image.Image) -> Views:
        """Safe on any thread."""
        parts = (image.crop(_pixels(frame, image.size)) for frame in self._frames[1:])
        sides = (BACKBONE_SIDE * self._tiles, self._scorer.size * self._tiles)
        squares = (np.array(image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3)) for side in sides)
        return Views(list(map(self._proposer.resize, (image, *parts))), *squares)

    def __call__(self, images: Sequence[Views], prompts: Sequence[str]) -> list[Encoding]:
        frames = [self._proposer.propose(same, prompts) for same in zip(*(one.detector for one in images))]
        patches = self._stitched(lambda tiles: self._backbone(tiles)["tokens"], [one.backbone for one in images])
        tokens = self._stitched(self._scorer_tokens, [one.scorer for one in images])
        return list(map(Encoding, map(self._merged, zip(*frames)), patches, tokens))

    def _scorer_tokens(self, tiles: Pictures) -> Tensor:
        if not self._scorer.pools_by_attention:
            return torch.empty(len(tiles), 1, 1, 0, device=self._scorer.device)
        tokens = self._scorer.patch_tokens(tiles)
        return tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1))

    def _stitched(self, encode: Callable[[Pictures], Tensor], squares: list[np.ndarray]) -> Tensor:
        """Encode each tile of the squares, and join the maps: [B, G, G, D]."""
        rows = stacked(squares, self._scorer.device).chunk(self._tiles, 1)
        return torch.cat([torch.cat([encode(tile) for tile in row.chunk(self._tiles, 2)], 2) for row in rows], 1)

    def _merged(self, found: Sequence[Proposals]) -> Proposals:
        placed = []
        for own, frame in zip(found, found[0].corners.new_tensor(self._frames)):
            at_edge = torch.cat([own.corners[:, :2] < _EDGE, own.corners[:, 2:] > 1 - _EDGE], 1)
            cut = (at_edge & (frame > 1e-6) & (frame < 1 - 1e-6)).any(1)
            corners = own.corners * (frame[2:] - frame[:2]).repeat(2) + frame[:2].repeat(2)
            placed.append(own._replace(corners=corners).take(~cut & (corners[:, 2:] > corners[:, :2]).all(1)))
        return Proposals(*map(torch.cat, zip(*placed)))


def _pixels(frame: Sequence[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top, right, bottom = (round(edge * side) for edge, side in zip(frame, size * 2))
    return left, top, max(right, left + 1), max(bottom, top + 1)
