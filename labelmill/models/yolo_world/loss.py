"""Task-aligned assignment, and YOLO-World's losses."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.boxes import within
from labelmill.models.train.group import mean_over_workers
from labelmill.models.yolo_world.network import BINS, Outputs, decode_boxes, grid_points

_TOP_POINTS, _ALPHA, _BETA = 10, 0.5, 6
_EPS = 1e-9
_SAME_BOX = 0.03  # how far its edges may differ, as a share of its sides


class Targets(NamedTuple):
    """The true boxes of a batch, padded to G per image with boxes of no size."""

    boxes: Tensor  # float [B, G, 4], in pixels
    texts: Tensor  # long [B, G], into each image's vocabulary
    exact: Tensor  # float [B]: the paper's lambda
    masks: Tensor | None = None  # bool [B, G, H / 4, W / 4]; empty where a box has none


class Positives(NamedTuple):
    image: Tensor  # long [N]
    point: Tensor
    box: Tensor
    quality: Tensor  # float [N]: the soft target


def complete_iou(boxes: Tensor, truths: Tensor) -> Tensor:
    """CIoU of pairs, [N, 4] each."""
    (low, high), (true_low, true_high) = boxes.split(2, 1), truths.split(2, 1)
    size, true_size = high - low, true_high - true_low
    shared = (torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0).prod(1)
    iou = shared / (size.prod(1) + true_size.prod(1) - shared + 1e-7)
    diagonal = (torch.maximum(high, true_high) - torch.minimum(low, true_low)).square().sum(1) + 1e-7
    apart = ((low + high - true_low - true_high) / 2).square().sum(1)
    slant, true_slant = (torch.atan(one[:, 0] / (one[:, 1] + 1e-7)) for one in (size, true_size))
    mismatch = 4 / math.pi**2 * (true_slant - slant).square()
    return iou - apart / diagonal - (mismatch / (1 - iou + mismatch + 1e-7)).detach() * mismatch


@torch.no_grad()
def assign(logits: Tensor, boxes: Tensor, centres: Tensor, targets: Targets) -> Positives:
    """Each true box takes the ten points inside it that predict it best. boxes: [B, P, 4]."""
    x, y = centres.unbind(1)
    left, top, right, bottom = targets.boxes[..., None].unbind(2)
    inside = (x > left) & (x < right) & (y > top) & (y < bottom)  # [B, G, P]
    image, box, point = pairs = inside.nonzero(as_tuple=True)
    overlap = complete_iou(boxes[image, point], targets.boxes[image, box]).clamp(min=0)
    alignment = logits[image, point, targets.texts[image, box]].float().sigmoid() ** _ALPHA * overlap**_BETA
    overlaps, alignments = (overlap.new_full(inside.shape, -1).index_put_(pairs, one) for one in (overlap, alignment))

    best = alignments.topk(min(_TOP_POINTS, len(centres)), 2).indices
    claimed = torch.zeros_like(inside).scatter_(2, best, True) & inside
    image, point = claimed.any(1).nonzero(as_tuple=True)
    box = overlaps[image, :, point].masked_fill(~claimed[image, :, point], -1).argmax(1)
    overlap, alignment = overlaps[image, box, point], alignments[image, box, point]
    owner = image * inside.shape[1] + box
    top_overlap = overlap.new_zeros(inside.shape[:2].numel()).scatter_reduce_(0, owner, overlap, "amax")[owner]
    top_alignment = alignment.new_zeros(inside.shape[:2].numel()).scatter_reduce_(0, owner, alignment, "amax")[owner]
    return Positives(image, point, box, alignment * top_overlap / (top_alignment + _EPS))


def detection_losses(outputs: Outputs, targets: Targets, side: int) -> dict[str, Tensor]:
    """The losses per image, so that their sum is the paper's loss over the total batch size."""
    centres, strides = grid_points(side, side, outputs.logits.device)
    positives = assign(outputs.logits, decode_boxes(outputs.sides.detach(), centres, strides), centres, targets)
    image, point, box, quality = positives
    total = mean_over_workers(quality.sum()).clamp(min=1)
    logits, named = outputs.logits.float(), _names_of_boxes(targets, outputs.logits.shape[2])
    contrastive = F.softplus(logits).sum() - (quality[:, None] * named[image, box] * logits[image, point]).sum()

    sides, truths = outputs.sides[image, point].float(), targets.boxes[image, box]
    centres, strides, weights = centres[point], strides[point], quality * targets.exact[image] / total
    iou = complete_iou(decode_boxes(sides, centres, strides), truths)
    distances = (torch.cat([centres - truths[:, :2], truths[:, 2:] - centres], 1) / strides).clamp(0, BINS - 1.01)
    neighbours = (1 - (distances[..., None] - torch.arange(BINS, device=sides.device)).abs()).clamp(min=0)
    focal = -(neighbours * sides.log_softmax(2)).sum(2).mean(1)
    iou_loss = 7.5 * (weights * (1 - iou)).sum()
    losses = {"contrastive": 0.5 * contrastive / total, "iou": iou_loss, "dfl": 1.5 * (weights * focal).sum()}
    return losses if targets.masks is None else losses | {"mask": _mask_loss(outputs, targets, positives)}


def _names_of_boxes(targets: Targets, vocabulary: int) -> Tensor:
    """1 or 0, [B, G, C]. One object may be boxed as "man" and as "skier", and neither is then a negative on it."""
    boxes = targets.boxes[:, :, None]
    slack = _SAME_BOX * (boxes[..., 2:] - boxes[..., :2]).tile(2)
    same = ((boxes - targets.boxes[:, None]).abs() <= slack).all(3).float()
    columns = targets.texts[:, None].expand_as(same)
    return same.new_zeros(*same.shape[:2], vocabulary).scatter_reduce_(2, columns, same, "amax")


def _mask_loss(outputs: Outputs, targets: Targets, positives: Positives) -> Tensor:
    assert outputs.coefficients is not None and outputs.prototypes is not None and targets.masks is not None
    masked = targets.masks.flatten(2).any(2)[positives.image, positives.box]
    losses = []
    for image, (coefficients, prototypes) in enumerate(zip(outputs.coefficients, outputs.prototypes)):
        own = masked & (positives.image == image)
        box = positives.box[own]
        logits = torch.einsum("nk,khw->nhw", coefficients[positives.point[own]].float(), prototypes.float())
        errors = F.binary_cross_entropy_with_logits(logits, targets.masks[image, box].float(), reduction="none")
        inside = within(targets.boxes[image, box] / 4, *logits.shape[1:])
        losses.append(((errors * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)).sum() / max(1, len(box)))
    return torch.stack(losses).mean()
