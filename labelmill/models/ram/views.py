"""An image as the scorer sees it: whole, and through windows, which is where its small objects show."""

import torch
from torch import Tensor

from labelmill.models.device import Pictures
from labelmill.models.region_scorer import windows
from labelmill.models.scorer import Scorer


def embed_views(scorer: Scorer, images: Pictures) -> Tensor:
    """Unit vectors [B, V, D], the whole image first. Only SigLIP gives windows without more passes."""
    if not scorer.pools_by_attention:
        return scorer.embed_images(images)[:, None]
    tokens = scorer.patch_tokens(images)
    side = int(tokens.shape[1] ** 0.5)
    grids = ((1, 1.0), (4, 5 / 14), (6, 3 / 14))
    return scorer.embed_regions(tokens, torch.cat([windows(side, tokens.device, *grid) for grid in grids]))
