"""Precision, recall and F1 per object. Boxes are matched as COCO matches them at IoU 0.5: each object at most once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask

from labelmill.tasks.metrics.figures import Figures, ratio

RIGHT_IOU = 0.5
RIGHT, WRONG, IGNORED = 1, 0, -1  # a box on a crowd is ignored


class Objects(NamedTuple):
    """The true objects of one image."""

    corners: np.ndarray  # [N, 4]
    classes: np.ndarray
    crowds: np.ndarray

    @classmethod
    def of(cls, objects: Sequence[tuple[Sequence[float], int, bool]]) -> Objects:
        corners, classes, crowds = zip(*objects) if objects else ((), (), ())
        return cls(np.array(corners, float).reshape(-1, 4), np.array(classes, int), np.array(crowds, bool))

    def counts(self, classes: int) -> np.ndarray:
        """How many of each class are to be found."""
        return np.bincount(self.classes[~self.crowds], minlength=classes)

    def overlaps(self, corners: np.ndarray) -> np.ndarray:
        """Each box's IoU with each object; with a crowd, the fraction of the box that lies in it. [boxes, objects]."""
        if not len(corners) or not len(self.corners):
            return np.zeros((len(corners), len(self.corners)))
        sized = (np.hstack([one[:, :2], one[:, 2:] - one[:, :2]]).astype(float) for one in (corners, self.corners))
        return np.asarray(mask.iou(*sized, self.crowds.tolist()))

    def match(self, corners: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """RIGHT, WRONG or IGNORED for each box. The boxes come best first, and take their objects in that order."""
        overlaps = self.overlaps(corners) * (classes[:, None] == self.classes)
        outcomes = np.where((overlaps[:, self.crowds] >= RIGHT_IOU).any(1), IGNORED, WRONG)
        free = overlaps[:, ~self.crowds]
        for box in np.flatnonzero((free >= RIGHT_IOU).any(1)):
            if free[box].max() >= RIGHT_IOU:
                outcomes[box], free[:, free[box].argmax()] = RIGHT, 0
        return outcomes


def object_figures(right: int, boxes: int, objects: int) -> Figures:
    scores = {"precision": ratio(right, boxes), "recall": ratio(right, objects)}
    return {"boxes": boxes, "objects": objects, **scores, "f1": ratio(2 * right, boxes + objects)}


def operating_points(scores: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every distinct score from the highest down, with how many boxes reach it, and how many of those are right."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    return scores[order][ends], ends + 1, np.cumsum(right[order])[ends]


def ap50(scores: np.ndarray, right: np.ndarray, objects: int) -> float | None:
    """One class's average precision as COCO defines it: the best precision at or beyond each of 101 recalls."""
    if not objects:
        return None
    found = np.cumsum(right[np.argsort(-scores, kind="stable")])
    best_beyond = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return float(np.append(best_beyond, 0)[np.searchsorted(found / objects, np.linspace(0, 1, 101))].mean())
