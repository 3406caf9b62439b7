"""What an evaluation is asked and what it answers, and the arithmetic and text that all of them share."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

Figures = dict[str, Any]


class EvaluationRequest(NamedTuple):
    truth: str
    threshold: float | None = None
    aliases: str | None = None
    ignore: Sequence[str] = ()


class Evaluation(NamedTuple):
    figures: Figures  # of a dataset, always with `precision`, `recall`, and those of `intervals.interval_figures`
    lines: list[str]  # the same as text


def average_precision(scored: list[tuple[float, bool]], positives: int, images: int) -> float:
    """Average precision as scikit-learn defines it. Every image that is not in `scored` has a score of 0."""
    total, found, seen = 0.0, 0, 0
    for _, tied in groupby(sorted((pair for pair in scored if pair[0] > 0), reverse=True), key=lambda pair: pair[0]):
        hits = [hit for _, hit in tied]
        found, seen = found + sum(hits), seen + len(hits)
        total += sum(hits) * found / seen
    return (total + (positives - found) * positives / images) / positives


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def shown(figure: float | None) -> str:
    return "n/a" if figure is None else f"{figure:.3f}"


def figure_lines(figures: dict[str, float]) -> list[str]:
    width = max(map(len, figures))
    return [f"{name:<{width}}  {value:{',' if isinstance(value, int) else '.3f'}}" for name, value in figures.items()]
