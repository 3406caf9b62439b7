"""Fit scores to a person's answers, so that a score is the chance of being right in their domain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.shared.logistic import fit_weights, logit

FEWEST_ANSWERS = 20
_SPREADS = np.array([1.5, 0.5])  # how far the answers may move the bias and the slope, as standard deviations
_LEAST_SLOPE = 0.2  # scores keep their order
_LOWEST_FEW = 5


class Curve(NamedTuple):
    """A line through the scores' logits. The default changes nothing."""

    slope: float = 1.0
    bias: float = 0.0
    floor: float = 0.0  # next to no answer is about a lower score, so those are never raised

    def __call__(self, score: float) -> float:
        if self is UNCHANGED or not 0 < score < 1:
            return score
        fitted = (1 + math.tanh((self.bias + self.slope * math.log(score / (1 - score))) / 2)) / 2
        return fitted if score >= self.floor else min(score, fitted)


UNCHANGED = Curve()


def fit_curve(answers: Sequence[tuple[float, bool]]) -> Curve:
    """Platt scaling of each score and whether it was right, with the models' own scores as the prior."""
    if not answers:
        return UNCHANGED
    scores, outcomes = np.array(answers, float).T
    logits = logit(scores)
    features = np.stack([np.ones(len(logits)), logits - logits.mean()], 1)
    shift, tilt = fit_weights(features, outcomes, _SPREADS, logits)
    if tilt < _LEAST_SLOPE - 1:
        tilt = _LEAST_SLOPE - 1
        [shift] = fit_weights(features[:, :1], outcomes, _SPREADS[:1], logits + tilt * features[:, 1])
    fitted = (1 + tilt, shift - tilt * logits.mean(), sorted(scores)[:_LOWEST_FEW][-1])
    return Curve(*(round(float(value), 4) for value in fitted))
