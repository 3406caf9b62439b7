"""Boxes of a whole batch as tensors. Corners are x0, y0, x1, y1."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, roi_align

_GREY = 128


def suppress(corners: Tensor, scores: Tensor, groups: Tensor, overlap: float) -> Tensor:
    """NMS within each group. Returns the places of the boxes that stay, best first."""
    # The groups are set apart by shifting their boxes, which float32 would blur.
    kept = batched_nms(corners.double(), scores.double(), groups, overlap).sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)]


def among_first(groups: Tensor, most: int) -> Tensor:
    """Whether each element is one of the first `most` of its group."""
    ordered, order = groups.sort(stable=True)
    places = torch.arange(len(order), device=groups.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order, places) < most


def by_image(images: Tensor, count: int) -> list[Tensor]:
    """For each of `count` images, the places of its elements, in their order."""
    return list(images.argsort(stable=True).split(images.bincount(minlength=count).tolist()))


def within(corners: Tensor, height: int, width: int) -> Tensor:
    """The cells of a grid whose centres lie in each box. corners: [N, 4], in cells; returns bool [N, H, W]."""
    y, x = (torch.arange(side, device=corners.device) + 0.5 for side in (height, width))
    left, top, right, bottom = corners[..., None].unbind(1)
    return ((y >= top) & (y < bottom))[:, :, None] & ((x >= left) & (x < right))[:, None]


def crop(picture: Tensor, corners: Tensor, side: int, padded: bool) -> Tensor:
    """Squares of a uint8 [H, W, 3] picture, from corners [N, 4] as fractions of it: uint8 [N, side, side, 3].

    A `padded` crop keeps a long object's shape and its ends. Any other is stretched.
    """
    height, width, _ = picture.shape
    frames = boxes = torch.stack([corners[:, 0::2] * width, corners[:, 1::2] * height], 2)  # [N, corner, axis]
    if padded:
        centres, reach = boxes.mean(1, keepdim=True), boxes.diff(dim=1).amax(2, keepdim=True) / 2
        frames = torch.cat([centres - reach, centres + reach], 1)
    crops = roi_align(picture.permute(2, 0, 1)[None].float(), [frames.flatten(1)], side, aligned=True)
    inside = within(((boxes - frames[:, :1]) / frames.diff(dim=1) * side).flatten(1), side, side)
    return crops.round_().to(torch.uint8).masked_fill_(~inside[:, None], _GREY).permute(0, 2, 3, 1)
