"""Masks as COCO run-length encodings: {"size": [height, width], "counts": text}."""

from typing import Any

import numpy as np
from pycocotools import mask as coco

Rle = dict[str, Any]


def encode(mask: np.ndarray, size: tuple[int, int]) -> Rle:
    """Scale a bool [H, W] mask to `size` (width, height) by nearest neighbour, and encode it."""
    columns, rows = (_nearest(have, want) for have, want in zip(mask.shape[::-1], size))
    rle = coco.encode(mask.T[:, rows][columns].T.view(np.uint8))
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def decode(rle: Rle, size: tuple[int, int]) -> np.ndarray:
    """The mask as bool [height, width], scaled to `size` (width, height)."""
    columns, rows = (_nearest(have, want) for have, want in zip(rle["size"][::-1], size))
    return coco.decode(rle)[rows][:, columns].astype(bool)


def from_coco(segmentation: Any, size: tuple[int, int]) -> Rle:
    """COCO's polygons or counts, of an image of `size` (width, height)."""
    if isinstance(segmentation, dict) and isinstance(segmentation["counts"], str):
        return segmentation
    rle = coco.frPyObjects(segmentation, *size[::-1])
    rle = coco.merge(rle) if isinstance(rle, list) else rle
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def area(rle: Rle) -> int:
    return int(coco.area(rle))


def iou(first: Rle, second: Rle) -> float:
    return float(coco.iou([first], [second], [0])[0, 0])


def bounding_box(rle: Rle) -> list[float]:
    x, y, width, height = coco.toBbox(rle).tolist()
    return [x, y, x + width, y + height]


def _nearest(have: int, want: int) -> np.ndarray:
    return (2 * np.arange(want) + 1) * have // (2 * want)
