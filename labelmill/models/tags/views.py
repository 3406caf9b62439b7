"""An image's views: the scorer's vector of the whole image, and one for each window, where small objects show."""

import torch
from torch import Tensor

from labelmill.models.shared.device import Pictures
from labelmill.models.shared.pooling import windows
from labelmill.models.shared.scorer import Scorer


def embed_views(scorer: Scorer, images: Pictures) -> Tensor:
    """Unit vectors [B, V, D], the whole image first. Only SigLIP gives windows without more passes."""
    if not scorer.pools_by_attention:
        return scorer.embed_images(images)[:, None]
    tokens = scorer.patch_tokens(images)
    side = int(tokens.shape[1] ** 0.5)
    grids = ((1, 1.0), (4, 5 / 14), (6, 3 / 14))
    return scorer.embed_regions(tokens, torch.cat([windows(side, tokens.device, *grid) for grid in grids]))
