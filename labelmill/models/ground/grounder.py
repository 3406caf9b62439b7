"""What every open-vocabulary detector gives us: boxes, each with exactly one of the requested phrases."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from labelmill.models.shared.boxes import among_first, by_image, suppress
from labelmill.models.shared.device import upload

NO_PHRASE = -1.0  # the confidence for padding, where an image has fewer phrases than another


class Boxes(NamedTuple):
    corners: Tensor  # float [N, 4]: x0, y0, x1, y1 as fractions of the image's width and height
    confidences: Tensor  # float [N]
    phrases: Tensor  # long [N], into the image's phrases
    images: Tensor  # long [N], into the batch

    def take(self, chosen: Tensor) -> "Boxes":
        return Boxes(*(field[chosen] for field in self))


class Proposals(NamedTuple):
    """Every box that a detector proposes in one image, whatever it shows."""

    corners: Tensor  # float [N, 4], as fractions
    logits: Tensor  # float [N, P], of each prompt
    tokens: Tensor  # float [N, D]: the detector's own features. D is 0 if it gives none.

    def take(self, chosen: Tensor) -> "Proposals":
        return Proposals(*(field[chosen] for field in self))


class Grounder(Protocol):
    side: int  # the most that it sees of an image's shorter side

    def resize(self, image: Image.Image) -> np.ndarray:
        """The uint8 [H, W, 3] picture that the model sees. Safe on any thread."""

    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        """Every pair of a box and a phrase whose confidence reaches `floor`."""


def confident_pairs(centred: Tensor, confidences: Tensor, floor: float) -> Boxes:
    """centred: [B, Q, 4] as centre and size; confidences: [B, Q, P]. Boxes are clipped to the image."""
    images, queries, phrases = (confidences >= floor).nonzero(as_tuple=True)
    corners = box_convert(centred[images, queries].float(), "cxcywh", "xyxy").clamp(0, 1)
    return Boxes(corners, confidences[images, queries, phrases], phrases, images)


def shortlist(boxes: Boxes, sizes: Sequence[tuple[int, int]], overlap: float, per_phrase: int) -> list[Boxes]:
    """Per image and on the CPU: each phrase's most confident boxes, best first, less near-copies and slivers."""
    sides = (boxes.corners[:, 2:] - boxes.corners[:, :2]) * upload(sizes, boxes.images.device)[boxes.images]
    boxes = boxes.take((sides >= 1).all(1).nonzero()[:, 0])
    groups = boxes.phrases * len(sizes) + boxes.images
    kept = suppress(boxes.corners, boxes.confidences, groups, overlap)
    boxes = Boxes(*(field.cpu() for field in boxes.take(kept[among_first(groups[kept], per_phrase)])))
    return list(map(boxes.take, by_image(boxes.images, len(sizes))))
