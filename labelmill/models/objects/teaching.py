"""Fit a head to labelled images. No gradient passes through a network, so it takes seconds."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, box_iou

from labelmill.models.objects.candidates import FOLDS
from labelmill.models.objects.encoder import Encoding
from labelmill.models.objects.head import (
    CLASS_FEATURE_WEIGHTS,
    NEVER,
    Head,
    Linear,
    class_features,
    edge_features,
    moved,
)
from labelmill.models.objects.regions import RegionFeatures, sides
from labelmill.models.shared.device import upload

_MOVED_PER_OBJECT, _MOVED_IOU, _MOVER_RIDGE = 6, 0.25, 0.1
_WRONG_IOU, _RIGHT_IOU = 0.35, 0.65  # between them, a box is partly right
_CLASSIFIER_RIDGE, _STEPS = 0.1, 30
_ROWS, _ROWS_PER_IMAGE = 12_000, (100, 400)


class Lesson(NamedTuple):
    """One labelled image."""

    encoding: Encoding
    corners: Tensor  # [N, 4], as fractions
    classes: Tensor
    crowds: Tensor
    known: Tensor  # bool [C]: the classes whose every object is labelled

    @classmethod
    def of(cls, encoding: Encoding, corners: np.ndarray, *labels: np.ndarray) -> "Lesson":
        return cls(encoding, *(upload(one, encoding.patches.device) for one in (corners.astype(np.float32), *labels)))


class Taught(NamedTuple):
    head: Head
    held_out: Callable[[], list[Head | None]]  # fits a head for each lesson, without it


def teach(lessons: Sequence[Lesson]) -> Taught:
    folds = [number % FOLDS for number in range(len(lessons))]
    left_out = range(min(FOLDS, len(lessons)) if len(lessons) > 1 else 0)

    def without(fold: int, parts: Sequence[tuple[Tensor, ...]]) -> Iterator[Tensor]:
        return map(torch.cat, zip(*(part for part, own in zip(parts, folds) if own != fold)))

    moves = list(map(_moves_to_learn, lessons))
    movers = {fold: _fit_mover(*without(fold, moves)) for fold in (*left_out, -1)}
    # The classifier learns from boxes that are moved as a new image's would be.
    quota = int(np.clip(_ROWS // len(lessons), *_ROWS_PER_IMAGE))
    rows = [_boxes_to_learn(one, movers.get(fold, movers[-1]), quota) for one, fold in zip(lessons, folds)]
    widths, parts = zip(*rows)

    def head(fold: int) -> Head:
        return Head(movers[fold], _fit_classifier(widths[0], *without(fold, parts)))

    return Taught(head(-1), lambda: list(map({fold: head(fold) for fold in left_out}.get, folds)))


def _moves_to_learn(lesson: Lesson) -> tuple[Tensor, Tensor, Tensor]:
    """The features of the proposals nearest to each object, the moves onto it, and their weights."""
    proposals, objects = lesson.encoding.proposals, lesson.corners[~lesson.crowds]
    overlaps = box_iou(objects, proposals.corners)
    if len(objects):
        overlaps *= overlaps == overlaps.amax(0)
    nearest, places = overlaps.topk(min(_MOVED_PER_OBJECT, len(proposals.corners)))
    near = nearest > _MOVED_IOU
    chosen = proposals.take(places[near])
    moves = (objects[near.nonzero()[:, 0]] - chosen.corners) / sides(chosen.corners).repeat(1, 2)
    return edge_features(chosen, RegionFeatures(lesson.encoding.patches)), moves, nearest[near]


def _fit_mover(features: Tensor, moves: Tensor, weights: Tensor) -> Linear:
    """Ridge regression. With few rows its dual form is the smaller."""
    rows, targets = F.pad(features, (0, 1), value=1) * weights[:, None], moves * weights[:, None]
    dual = len(rows) < rows.shape[1]
    gram = (rows @ rows.T if dual else rows.T @ rows).double()
    gram.diagonal().add_(_MOVER_RIDGE)
    solved = torch.linalg.solve(gram, (targets if dual else rows.T @ targets).double()).float()
    weight = rows.T @ solved if dual else solved
    return Linear(weight[:-1], weight[-1])


def _boxes_to_learn(lesson: Lesson, mover: Linear, quota: int) -> tuple[list[int], tuple[Tensor, Tensor, Tensor]]:
    """The widths of the blocks of features; and for some boxes, features, targets [N, C] and weights [N, C]."""
    proposals, regions = lesson.encoding.proposals, RegionFeatures(lesson.encoding.patches)
    corners = moved(proposals.corners, mover(edge_features(proposals, regions)))
    members, overlaps = F.one_hot(lesson.classes, len(lesson.known)), box_iou(corners, lesson.corners)
    inside = overlaps * (box_area(corners)[:, None] + box_area(lesson.corners)) / (1 + overlaps)
    in_crowd = ((inside > box_area(corners)[:, None] / 2) & lesson.crowds).float() @ members.float() > 0
    overlaps = F.pad((overlaps * ~lesson.crowds), (0, 1))
    # One more class, which no box overlaps, stands in where the image has no object.
    nearest = corners.new_zeros(len(corners), len(lesson.known) + 1)
    nearest.scatter_reduce_(
        1, F.pad(lesson.classes, (0, 1), value=len(lesson.known)).expand_as(overlaps), overlaps, "amax"
    )
    targets = ((nearest[:, :-1] - _WRONG_IOU) / (_RIGHT_IOU - _WRONG_IOU)).clamp(0, 1)

    # Those on an object and those that look like one all count. A sample stands for the rest.
    interest = nearest.amax(1).where(nearest.amax(1) > _WRONG_IOU, 0) * 100 + proposals.logits.amax(1)
    first, rest = interest.argsort(descending=True, stable=True).tensor_split([quota // 2])
    stride = max(1, -(-len(rest) // (quota - quota // 2)))
    rows = torch.cat([first, rest[::stride]])
    weights = (lesson.known & ~in_crowd[rows]).float()
    weights[len(first) :] *= stride
    blocks = class_features(proposals.tokens[rows], corners[rows], regions)
    return [block.shape[1] for block in blocks], (torch.cat(blocks, 1), targets[rows], weights)


def _fit_classifier(widths: list[int], features: Tensor, targets: Tensor, weights: Tensor) -> Linear:
    """A logistic regression for each class that has an object here."""
    shown = (targets * weights).sum(0) > 0
    weight, bias = features.new_zeros(features.shape[1], len(shown)), features.new_full((len(shown),), NEVER)
    if shown.any():
        mean = features.mean(0)
        features = features.sub_(mean)
        spreads = (block.norm() / len(block) ** 0.5 + 1e-6 for block in features.split(widths, 1))
        scale = torch.cat([(share / one).expand(n) for share, one, n in zip(CLASS_FEATURE_WEIGHTS, spreads, widths)])
        fitted = _logistic_regression(features.mul_(scale), targets[:, shown], weights[:, shown])
        weight[:, shown] = fitted.weight * scale[:, None]
        bias[shown] = fitted.bias - mean @ weight[:, shown]
    return Linear(weight, bias)


def _logistic_regression(features: Tensor, targets: Tensor, weights: Tensor) -> Linear:
    objects = (targets * weights).sum(0)
    weights = weights * (1 + targets * ((objects.max() / objects).sqrt() - 1).clamp(max=8))  # rare classes count more
    rates = (targets * weights).sum(0) / weights.sum(0)
    weight, bias = features.new_zeros(targets.shape[1], features.shape[1]), torch.logit(rates, 1e-6)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        logits = F.linear(features, weight, bias)
        errors = (logits.sigmoid() - targets) * weights
        weight.grad, bias.grad = errors.T @ features + _CLASSIFIER_RIDGE * weight, errors.sum(0)
        misfit = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
        return misfit + _CLASSIFIER_RIDGE / 2 * weight.square().sum()

    optimiser.step(loss)
    return Linear(weight.T, bias)
