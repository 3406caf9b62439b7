"""From a batch of images to the masks of their objects, with the backbone's features pooled under each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from labelmill.models.crf import refine_batch
from labelmill.models.maskcut import maskcut
from labelmill.models.relabel.cuts import CutRecipe, Pass, passes_of
from labelmill.models.shared import pooling
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import Pictures, stacked
from labelmill.models.shared.flooding import fill_holes
from labelmill.models.shared.weights import Weights

_PATCH_DROP = 0.25


class Proposals(NamedTuple):
    """One image's masks and features, on the CPU. A cut that found nothing has an empty mask."""

    masks: list[Tensor]  # bool [S, S] each, at the size of its pass
    coverages: Tensor  # uint8 [R, GRID, GRID]
    features: Tensor  # float16 [1 + R, 1 + views, D]: the whole image first, and the view with every patch first


class Proposer(NamedTuple):
    backbones: Mapping[Weights, Backbone]
    cuts: Sequence[CutRecipe]
    features: Pass
    views: int

    @torch.no_grad()
    def __call__(self, pictures: Mapping[int, Pictures], seeds: Sequence[int]) -> list[Proposals]:
        """`pictures` are the images as squares, by side. Each image's seed chooses the patches of its views."""
        masks = []
        for source in passes_of(self.cuts, self.features):
            backbone = self.backbones[source.weights]
            pixels = stacked(pictures[source.size], backbone.model.device)
            features = backbone(pixels)
            if recipes := [cut for cut in self.cuts if cut.source == source]:
                cuts = torch.cat([maskcut(features[cut.feature], cut.tau, cut.n) for cut in recipes], 1)
                masks.append(pixel_masks(pixels, cuts, [cut.crf for cut in recipes for _ in range(cut.n)]))
            if source == self.features:
                tokens = features["tokens"]

        coverages = torch.cat(list(map(pooling.coverage, masks)), 1)
        weights = pooling.cell_weights(pooling.with_whole_image(coverages), *tokens.shape[1:3])
        views = pooling.drop_patches(weights, self.views, _PATCH_DROP, seeds)
        pooled = pooling.pool(views.flatten(1, 2), tokens.flatten(1, 2)).unflatten(1, views.shape[1:3])
        by_image = ([mask for some in own for mask in some] for own in zip(*(some.cpu() for some in masks)))
        return list(map(Proposals, by_image, coverages.cpu(), pooled.half().cpu()))


def pixel_masks(images: Tensor, cuts: Tensor, crf: list[bool]) -> Tensor:
    """Enlarge the cuts to the images, and refine those that `crf` marks. An unstable mask comes back empty.

    images: uint8 [B, S, S, 3]; cuts: bool [B, R, H, H], where H divides S; returns bool [B, R, S, S].
    """
    # The backbone's position codes would make objects of one flat colour.
    varied = (images.amax(1).amax(1) - images.amin(1).amin(1) > 2).any(1)
    patch = images.shape[1] // cuts.shape[2]
    masks = (cuts & varied[:, None, None, None]).repeat_interleave(patch, 3).repeat_interleave(patch, 2)
    if chosen := [place for place, wanted in enumerate(crf) if wanted]:
        coarse = masks[:, chosen]
        fine = fill_holes(refine_batch(images, coarse).flatten(0, 1)).view_as(coarse)
        masks[:, chosen] = fine & (2 * _area(fine & coarse) >= _area(fine | coarse))
    return masks


def _area(masks: Tensor) -> Tensor:
    """Row by row in 16 bits, which a CPU adds several times as fast."""
    return masks.sum(2, keepdim=True, dtype=torch.int16).sum(3, keepdim=True)
