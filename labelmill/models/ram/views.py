"""An image as the scorer sees it: whole, and through windows, which is where its small objects show."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from labelmill.models.region_scorer import windows
from labelmill.models.scorer import Scorer


def embed_views(scorer: Scorer, images: Sequence[np.ndarray]) -> Tensor:
    """Unit vectors [B, V, D], the whole image first. Only SigLIP gives windows without more passes."""
    if not scorer.pools_by_attention:
        return scorer.embed_images(images)[:, None]
    tokens = scorer.patch_tokens(images)
    side = int(tokens.shape[1] ** 0.5)
    weights = torch.cat([torch.ones(1, side * side), windows(side), windows(side, 6, 3 / 14)]).to(tokens.device)
    return torch.stack([scorer.embed_regions(one, weights) for one in tokens])
