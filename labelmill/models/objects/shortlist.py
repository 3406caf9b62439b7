"""From every proposal's logits to a shortlist of boxes, each with one class, and how it stands among the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, box_iou

from labelmill.models.ground.grounder import Proposals
from labelmill.models.shared.boxes import suppress

_PAIRS = 2000  # of a box and a class, that are looked at
_NEAR_COPY_IOU = 0.5
_FEWEST, _MOST = 60, 300
_REACH = 3.0  # beyond the fewest, a candidate's logit must be this near the image's best
_CLEAR_LEAD = 2.0
_SUREST = 5


class Shortlist(NamedTuple):
    corners: Tensor
    classes: Tensor
    proposals: Tensor  # the one that each came from
    cues: dict[str, Tensor]


def shortlist(corners: Tensor, logits: Tensor, others: Tensor, voting_iou: float) -> Shortlist:
    """logits, others: [N, C], from two sources. Proposals that overlap a box by `voting_iou` vote on its corners."""
    best, likeliest = logits.topk(min(2, logits.shape[1]))
    order = best.flatten().argsort(descending=True, stable=True)[:_PAIRS]
    proposals, classes, values = order // best.shape[1], likeliest.flatten()[order], best.flatten()[order]
    kept = suppress(corners[proposals], values, classes, _NEAR_COPY_IOU)[:_MOST]
    kept = kept[(torch.arange(len(kept), device=kept.device) < _FEWEST) | (values[kept] > values[:1] - _REACH)]
    proposals, classes, values = proposals[kept], classes[kept], values[kept]

    voters = box_iou(corners[proposals], corners) > voting_iou
    votes = voters * _relative(logits.T[classes], values)
    voted = votes @ corners / votes.sum(1, keepdim=True)
    rival = best[proposals, 1] if best.shape[1] > 1 else values - _CLEAR_LEAD
    cues = {
        "logit": values,
        "other_logit": (votes * others.T[classes]).sum(1) / votes.sum(1),
        "trails_class": (values - best[proposals, 0]).clamp(min=-4),
        "leads_class": (values - rival).clamp(0, _CLEAR_LEAD),
        "support": votes.sum(1).log(),
    }
    return Shortlist(voted, classes, proposals, cues | _standing(voted, classes, values))


def surest_boxes(images: Sequence[Proposals]) -> np.ndarray:
    """Each image's few best boxes, by which the size of the objects is judged."""
    found = [np.empty((0, 4))]
    for corners, logits, _ in images:
        best = logits.amax(1).where((corners[:, 2:] > corners[:, :2]).all(1), -torch.inf)
        kept = suppress(corners, best, torch.zeros_like(best), _NEAR_COPY_IOU)[:_SUREST]
        found.append(corners[kept[best[kept] > best[kept[:1]] - 1]].cpu().numpy())
    return np.vstack(found)


def _standing(corners: Tensor, classes: Tensor, logits: Tensor) -> dict[str, Tensor]:
    """How each box lies among those of its class. They come best first."""
    same, areas = classes[:, None] == classes, box_area(corners)
    shared = torch.minimum(corners[:, None, 2:], corners[:, 2:]) - torch.maximum(corners[:, None, :2], corners[:, :2])
    shared = shared.clamp(min=0).prod(2)
    inside = shared / areas[:, None]
    better, worse = same.tril(-1), same.triu(1) * _relative(logits, logits)
    return {
        "trails_image": (logits - logits[same.int().argmax(1)]).clamp(min=-6),
        "overlaps_better": (better * shared / (areas[:, None] + areas - shared)).amax(1),
        "inside_better": (better * inside**2).amax(1),
        "holds_better": (better * inside.T**2).amax(1),
        "inside_worse": (worse * inside**2).amax(1),
        "holds_worse": (worse**2 * inside.T**2).sum(1).log1p(),
    }


def _relative(others: Tensor, own: Tensor) -> Tensor:
    """The others' confidences as fractions of each box's own, up to 1."""
    return (F.logsigmoid(others) - F.logsigmoid(own)[:, None]).clamp(max=0).exp()
