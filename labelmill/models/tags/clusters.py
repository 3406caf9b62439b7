"""Clusters of one tag's regions, and the distance from them beyond which a region is an outlier."""

import math
from typing import NamedTuple

import numpy as np

FEWEST = 20
_OUTLYING = 10  # one in this many


class TagClusters(NamedTuple):
    centres: np.ndarray  # float32 [k, D]
    limit: float

    def distances(self, regions: np.ndarray) -> np.ndarray:
        return np.linalg.norm(regions.astype(np.float32)[:, None] - self.centres, axis=2).min(1)


def cluster_tag(regions: np.ndarray) -> TagClusters | None:
    """K-Means++ on [N, D], in a fixed order. None if there are too few regions to tell outliers."""
    from sklearn.cluster import KMeans

    count = len(regions)
    if count < FEWEST:
        return None
    points = regions.astype(np.float32)
    fitted = KMeans(min(5, max(1, math.isqrt(count // 10))), n_init=3, random_state=0).fit(points)
    # K-Means++ likes to make a far outlier a centre, where it would look the most typical of all.
    large = np.bincount(fitted.labels_, minlength=fitted.n_clusters) > count // _OUTLYING
    distances = np.sort(fitted.transform(points)[:, large].min(1))
    edge = count - count // _OUTLYING
    return TagClusters(fitted.cluster_centers_[large], float(distances[edge - 1 : edge + 1].mean()) + 1e-5)
