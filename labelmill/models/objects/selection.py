"""One box and one class for each object."""

import numpy as np

KEPT, SAME_CLASS, OTHER_CLASS = 0, 1, 2  # what a box gave way to
_SAME_OBJECT_IOU = 0.7


def overlaps(corners: np.ndarray) -> np.ndarray:
    """The IoU of every pair."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    shared = np.minimum(corners[:, None, 2:], corners[:, 2:]) - np.maximum(corners[:, None, :2], corners[:, :2])
    shared = shared.clip(0).prod(2)
    return shared / (areas[:, None] + areas - shared + 1e-12)


def suppress(corners: np.ndarray, classes: np.ndarray, nms_iou: float) -> np.ndarray:
    """KEPT, SAME_CLASS or OTHER_CLASS for each box. They come best first."""
    same, outcomes = classes[:, None] == classes, np.full(len(classes), KEPT)
    beats = np.triu(overlaps(corners) > np.where(same, nms_iou, max(nms_iou, _SAME_OBJECT_IOU)), 1)
    for box in np.flatnonzero(beats.any(1)):
        if outcomes[box] == KEPT:
            beaten = beats[box] & (outcomes == KEPT)
            outcomes[beaten] = np.where(same[box, beaten], SAME_CLASS, OTHER_CLASS)
    return outcomes
