"""From pictures to final boxes, with a fixed vocabulary."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.boxes import among_first, by_image, suppress, within
from labelmill.models.shared.device import upload
from labelmill.models.yolo_world.augment import GREY
from labelmill.models.yolo_world.network import STRIDES, Outputs, decode_boxes, grid_points

_CANDIDATES = 30_000


class Detections(NamedTuple):
    boxes: Tensor  # float [N, 4], as fractions of the picture's width and height; best first
    scores: Tensor  # float [N]
    texts: Tensor  # long [N]
    masks: Tensor | None  # bool [N, H, W] over the resized picture


class Selection(NamedTuple):
    threshold: float = 0.001
    nms_iou: float = 0.7
    most: int = 300


def fit_within(pixels: np.ndarray, side: int) -> np.ndarray:
    scale = side / max(pixels.shape[:2])
    size = [max(1, round(length * scale)) for length in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)


def as_input(pixels: Tensor, like: Tensor) -> Tensor:
    """uint8 [B, H, W, 3] as the network takes it, on the device of `like`."""
    return pixels.to(like.device).permute(0, 3, 1, 2).to(like.dtype).div_(255)


@torch.inference_mode()
def detect(
    network: Callable[..., Outputs], like: Tensor, pictures: Sequence[np.ndarray], selection: Selection, *more: Tensor
) -> list[Detections]:
    """Find boxes. Each picture is padded only to the next multiple of 32, so none depends on the others' shapes.

    `more` have a row per picture, and go to the network with it.
    """
    shapes = [tuple(side + -side % STRIDES[-1] for side in picture.shape[:2]) for picture in pictures]
    found: dict[int, Detections] = {}
    for height, width in set(shapes):
        alike = [number for number, shape in enumerate(shapes) if shape == (height, width)]
        canvas = torch.full((len(alike), height, width, 3), GREY, dtype=torch.uint8, device=like.device)
        frames = []
        for place, number in enumerate(alike):
            rows, columns = pictures[number].shape[:2]
            top, left = (height - rows) // 2, (width - columns) // 2
            canvas[place, top : top + rows, left : left + columns] = upload(pictures[number], like.device)
            frames.append((left, top, columns, rows))
        points = grid_points(height, width, like.device)
        outputs = network(as_input(canvas, like), *(one[alike] for one in more))
        found.update(zip(alike, _select(outputs, *points, frames, selection)))
    return [found[number] for number in range(len(pictures))]


def _select(
    outputs: Outputs, centres: Tensor, strides: Tensor, frames: Sequence[tuple[int, ...]], selection: Selection
) -> Iterator[Detections]:
    """Choose each picture's boxes. Few points score high enough to matter, so only those are decoded."""
    floor = torch.tensor(selection.threshold).logit().clamp(min=-1e30).item()  # minus infinity stands for no text
    images, points = (outputs.logits.amax(2).float() >= floor).nonzero(as_tuple=True)
    logits = outputs.logits[images, points].float()
    rows, texts = (logits >= floor).nonzero(as_tuple=True)
    logits = logits[rows, texts]
    if len(rows) > _CANDIDATES:
        runs = torch.arange(len(rows), device=rows.device).split(images[rows].bincount().tolist())
        best = torch.cat([own[logits[own].topk(min(_CANDIDATES, len(own))).indices] for own in runs])
        logits, rows, texts = logits[best], rows[best], texts[best]
    images, points = images[rows], points[rows]

    boxes = decode_boxes(outputs.sides[images, points], centres[points], strides[points])
    origins, sizes = upload(frames, boxes.device)[images].split(2, 1)
    fractions = ((boxes - origins.repeat(1, 2)) / sizes.repeat(1, 2)).clamp(0, 1)
    kept = suppress(boxes, logits, texts * len(frames) + images, selection.nms_iou)
    kept = kept[(fractions[kept, 2:] > fractions[kept, :2]).all(1)]
    kept = kept[among_first(images[kept], selection.most)]

    fields = [field[kept].cpu() for field in (fractions, logits.sigmoid(), texts)]
    for image, own in enumerate(by_image(images[kept].cpu(), len(frames))):
        masks = None
        if outputs.coefficients is not None and outputs.prototypes is not None:
            chosen, (left, top, width, height) = kept[own], frames[image]
            masks = _masks(outputs.coefficients[image, points[chosen]], outputs.prototypes[image], boxes[chosen])
            masks = masks[:, top : top + height, left : left + width].cpu()
        yield Detections(*(field[own] for field in fields), masks=masks)  # type: ignore[misc]


def _masks(coefficients: Tensor, prototypes: Tensor, boxes: Tensor) -> Tensor:
    coarse = torch.einsum("nk,khw->nhw", coefficients.float(), prototypes.float())
    fine = F.interpolate(coarse[:, None], scale_factor=4, mode="bilinear")[:, 0]
    return (fine > 0) & within(boxes, *fine.shape[1:])
