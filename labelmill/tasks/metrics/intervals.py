"""Confidence intervals for figures whose items come in images, and so are not independent."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_TAIL = 0.05


def interval_figures(counts: ArrayLike) -> dict[str, Any]:
    """From each image's right labels, labels, things found and things to find."""
    right, labels, found, wanted = np.reshape(counts, (-1, 4)).T
    intervals = {
        "precision": ratio_interval(right, labels),
        "recall": ratio_interval(np.minimum(found, wanted), wanted),
    }
    return {"labels_scored": int(labels.sum()), "intervals": intervals}


def ratio_interval(hits: np.ndarray, totals: np.ndarray) -> list[float] | None:
    """[low, estimate, high] of sum(hits) / sum(totals) at 90%, from each image's counts. None without any total.

    It is Korn and Graubard's: Clopper and Pearson's interval, for as many items as would give the variance seen.
    """
    from scipy.special import betaincinv, ndtri, stdtrit

    images, total = np.count_nonzero(totals), totals.sum()
    if not images:
        return None
    estimate, low, high = hits.sum() / total, 0.0, 1.0
    if images > 1:
        variance = images / (images - 1) * np.square(hits - estimate * totals).sum() / total**2
        items = min(total, estimate * (1 - estimate) / variance) if variance > 1e-12 else images
        items *= (ndtri(_TAIL) / stdtrit(images - 1, _TAIL)) ** 2
        right, wrong = estimate * items, (1 - estimate) * items
        low = betaincinv(right, wrong + 1, _TAIL) if right else 0.0
        high = betaincinv(right + 1, wrong, 1 - _TAIL) if wrong else 1.0
    return [round(float(value), 4) for value in (low, estimate, high)]
