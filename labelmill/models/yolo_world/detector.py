"""From pictures to final boxes, with a fixed vocabulary."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms

from labelmill.models.yolo_world.augment import GREY
from labelmill.models.yolo_world.loss import within
from labelmill.models.yolo_world.network import STRIDES, Outputs, decode_boxes, grid_points

_CANDIDATES = 30_000


class Detections(NamedTuple):
    boxes: Tensor  # float [N, 4], as shares of the picture's width and height; best first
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
    network: Callable[[Tensor], Outputs], like: Tensor, pictures: Sequence[np.ndarray], selection: Selection
) -> list[Detections]:
    """Each picture is padded to the next multiple of 32 and no further, so none depends on the others' shapes."""
    shapes = [tuple(side + -side % STRIDES[-1] for side in picture.shape[:2]) for picture in pictures]
    found = {}
    for height, width in set(shapes):
        alike = [number for number, shape in enumerate(shapes) if shape == (height, width)]
        canvas = np.full((len(alike), height, width, 3), GREY, np.uint8)
        frames = []
        for place, number in enumerate(alike):
            rows, columns = pictures[number].shape[:2]
            top, left = (height - rows) // 2, (width - columns) // 2
            canvas[place, top : top + rows, left : left + columns] = pictures[number]
            frames.append((left, top, columns, rows))
        outputs = network(as_input(torch.from_numpy(canvas), like))
        points = grid_points(height, width, outputs.logits.device)
        for place, number in enumerate(alike):
            own = Outputs(*(None if field is None else field[place] for field in outputs))  # type: ignore[arg-type]
            found[number] = _select(own, *points, frames[place], selection)
    return [found[number] for number in range(len(pictures))]


def _select(one: Outputs, centres: Tensor, strides: Tensor, frame: tuple[int, ...], selection: Selection) -> Detections:
    """Few points have any score worth a sigmoid, so only those are decoded."""
    floor = torch.tensor(selection.threshold).logit().item()
    points = (one.logits.amax(1).float() >= floor).nonzero()[:, 0]
    logits = one.logits[points].float()
    rows, texts = (logits >= floor).nonzero(as_tuple=True)
    logits, best = logits[rows, texts].topk(min(_CANDIDATES, len(rows)))
    points, texts = points[rows[best]], texts[best]
    boxes = decode_boxes(one.sides[points], centres[points], strides[points])
    left, top, width, height = frame
    shares = ((boxes - boxes.new_tensor([left, top] * 2)) / boxes.new_tensor([width, height] * 2)).clamp(0, 1)
    kept = batched_nms(boxes, logits, texts, selection.nms_iou)
    kept = kept[(shares[kept, 2:] > shares[kept, :2]).all(1)][: selection.most]
    masks = None
    if one.coefficients is not None and one.prototypes is not None:
        coarse = torch.einsum("nk,khw->nhw", one.coefficients[points[kept]].float(), one.prototypes.float())
        fine = F.interpolate(coarse[:, None], scale_factor=4, mode="bilinear")[:, 0]
        masks = ((fine > 0) & within(boxes[kept], *fine.shape[1:]))[:, top : top + height, left : left + width].cpu()
    return Detections(shares[kept].cpu(), logits[kept].sigmoid().cpu(), texts[kept].cpu(), masks)
