"""MaskCut's settings, resolved to backbones. The driver makes these, so there is no torch here."""

from collections.abc import Iterable
from typing import NamedTuple

from labelmill.models.shared.weights import Weights


class Pass(NamedTuple):
    """One run of a backbone over the image. Settings that share it share its cost."""

    weights: Weights
    size: int


class CutRecipe(NamedTuple):
    source: Pass
    feature: str
    tau: float
    n: int
    crf: bool


def passes_of(cuts: Iterable[CutRecipe], features: Pass) -> list[Pass]:
    return list(dict.fromkeys([*(cut.source for cut in cuts), features]))
