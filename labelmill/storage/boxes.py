"""Boxes as x0, y0, x1, y1."""

from collections.abc import Sequence

Box = Sequence[float]


def area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def intersection(first: Box, second: Box) -> float:
    return area([*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])])


def iou(first: Box, second: Box) -> float:
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared) if shared else 0.0
