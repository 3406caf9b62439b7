"""What an image-text model sees in each box of each image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.boxes import crop
from labelmill.models.shared.device import padded, upload
from labelmill.models.shared.pooling import box_weights
from labelmill.models.shared.scorer import Scorer

_CROPS_AT_ONCE = {"cpu": 16, "cuda": 256}


class Boxed(NamedTuple):
    square: np.ndarray  # the whole image at the scorer's size
    corners: np.ndarray  # float32 [N, 4], as fractions
    picture: np.ndarray | None  # the image in its own shape, if the boxes are to be cropped


def cropped(images: Sequence[Boxed], side: int, pad: bool, device: torch.device) -> Sequence[Tensor]:
    """Every box of every image, cut out on the device, in batches for a model."""
    pictures = (upload(one.picture, device) for one in images if one.picture is not None)
    crops = [crop(picture, upload(one.corners, device), side, pad) for picture, one in zip(pictures, images)]
    return torch.cat(crops).split(_CROPS_AT_ONCE[device.type])


def embed_boxes(scorer: Scorer, images: Sequence[Boxed]) -> Tensor:
    """Unit vectors [B, 1 + N, D]: the whole image, then its boxes, then padding."""
    squares, device = [one.square for one in images], scorer.device
    if images[0].picture is not None:
        crops = torch.cat(list(map(scorer.embed_images, cropped(images, scorer.size, True, device))))
        boxes = padded(crops.split([len(one.corners) for one in images]), device)
        return torch.cat([scorer.embed_images(squares)[:, None], boxes], 1)
    tokens = scorer.patch_tokens(squares)
    corners = padded([torch.from_numpy(one.corners) for one in images], device)
    weights = box_weights(corners, math.isqrt(tokens.shape[1]))
    return scorer.embed_regions(tokens, F.pad(weights, (0, 0, 1, 0), value=1))
