"""Each tag's threshold, from held-out images."""

import numpy as np

_PRIOR_POSITIVES = 10  # a tag with this many is set halfway between its own best threshold and the common one


def calibrate(scores: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, float]:
    """scores, truths: [N, C]. Returns the thresholds of best F1 [C], and the best single one."""
    common = _best(scores.ravel(), truths.ravel()) or 0.5
    own = np.array([_best(column, truth) or common for column, truth in zip(scores.T, truths.T)])
    positives = truths.sum(0)
    return common + (own - common) * positives / (positives + _PRIOR_POSITIVES), common


def _best(scores: np.ndarray, truths: np.ndarray) -> float | None:
    scored = np.flatnonzero(scores)
    order = scored[np.argsort(-scores[scored], kind="stable")]
    if not truths[order].any():
        return None
    best = (truths[order].cumsum() / (np.arange(1, len(order) + 1) + truths.sum())).argmax()
    return min(float(scores[order[best : best + 2]].mean()), 0.999)
