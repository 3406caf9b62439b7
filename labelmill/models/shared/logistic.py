"""Small logistic models over named inputs."""

from collections.abc import Mapping

import numpy as np

from labelmill.models.shared.calibration import Logistic

Inputs = Mapping[str, np.ndarray]
_NEWTON_STEPS = 30


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + np.tanh(logits / 2) / 2


def logit(chances: np.ndarray) -> np.ndarray:
    return np.log(chances + 1e-9) - np.log(1 + 1e-9 - chances)


def weigh(weights: Logistic, inputs: Inputs) -> np.ndarray:
    """The logits. An input without a weight does not count."""
    logits = np.full(len(next(iter(inputs.values()))), weights["bias"], float)
    for name in sorted(weights.keys() & inputs.keys()):
        logits += weights[name] * inputs[name].astype(float)
    return logits


def fit_weights(
    features: np.ndarray,
    right: np.ndarray,
    spreads: np.ndarray,
    start: np.ndarray | float = 0,
    counts: np.ndarray | float = 1,
) -> np.ndarray:
    """The likeliest weights for features [N, F] that add to the logits `start`, under normal priors around 0."""
    scaled, weights = features * spreads, np.zeros(features.shape[1])

    def loss(weights: np.ndarray) -> float:
        logits = start + scaled @ weights
        return np.sum(counts * (np.logaddexp(0, logits) - right * logits)) + weights @ weights / 2

    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(start + scaled @ weights)
        curvature = (scaled.T * (counts * chances * (1 - chances))) @ scaled + np.eye(len(weights))
        step, before = np.linalg.solve(curvature, scaled.T @ (counts * (right - chances)) - weights), loss(weights)
        while loss(weights + step) > before and abs(step).max() > 1e-6:
            step /= 2
        weights += step
        if abs(step).max() < 1e-3:
            break
    return weights * spreads
