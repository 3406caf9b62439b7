"""What every open-vocabulary detector gives us: boxes, each with exactly one of the requested phrases."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import batched_nms, box_convert


class Boxes(NamedTuple):
    corners: Tensor  # float [N, 4]: x0, y0, x1, y1 as shares of the image's width and height
    confidences: Tensor  # float [N]
    phrases: Tensor  # long [N], into the image's phrases

    def take(self, chosen: Tensor) -> "Boxes":
        return Boxes(*(field[chosen] for field in self))


class Grounder(Protocol):
    def resize(self, image: Image.Image) -> np.ndarray:
        """The uint8 [H, W, 3] picture that the model sees. Safe on any thread."""

    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> list[Boxes]:
        """Per image, every pair of a box and a phrase whose confidence reaches `floor`."""


def load_grounder(folder: str, model_type: str, device: torch.device, dtype: torch.dtype) -> Grounder:
    from labelmill.models.grounding.dino import DinoGrounder
    from labelmill.models.grounding.owl import OwlGrounder

    return (OwlGrounder if model_type.startswith("owl") else DinoGrounder)(folder, device, dtype)


def confident_pairs(centred: Tensor, confidences: Tensor, floor: float) -> Boxes:
    """centred: [Q, 4] as centre and size; confidences: [Q, P]. Boxes are clipped to the image."""
    queries, phrases = (confidences >= floor).nonzero(as_tuple=True)
    corners = box_convert(centred[queries].float(), "cxcywh", "xyxy").clamp(0, 1)
    return Boxes(corners, confidences[queries, phrases], phrases)


def shortlist(boxes: Boxes, size: tuple[int, int], overlap: float, per_phrase: int) -> Boxes:
    """The most confident boxes of each phrase, best first, less near-copies and those under a pixel wide or high."""
    sides = (boxes.corners[:, 2:] - boxes.corners[:, :2]) * boxes.corners.new_tensor(size)
    boxes = boxes.take((sides >= 1).all(1))
    boxes = Boxes(*(field.cpu() for field in boxes.take(batched_nms(*boxes, overlap))))
    order = boxes.phrases.argsort(stable=True)
    place = torch.arange(len(order)) - torch.searchsorted(boxes.phrases[order], boxes.phrases[order])
    return boxes.take(order[place < per_phrase].sort().values)
