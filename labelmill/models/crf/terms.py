"""The CRF's constants, and its lattice's, for both of its solvers."""

import numpy as np

STEPS = 10
SMOOTH_WEIGHT, APPEARANCE_WEIGHT = 7.0, 10.0
_SMOOTH_SIGMA, _APPEARANCE_SIGMAS = 3.0, np.array([50.0, 50.0, 5.0, 5.0, 5.0])

RADIUS = 7
TAPS = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / _SMOOTH_SIGMA) ** 2).astype(np.float32)

CORNERS = 6  # of a simplex in five dimensions: x, y, red, green, blue
_AXES = np.arange(1, CORNERS)
SCALES = (np.sqrt(2 / 3 / (_AXES * (_AXES + 1))) / _APPEARANCE_SIGMAS).astype(np.float32)  # to six lattice steps

# A vertex is known by a random linear hash of its coordinates, so a neighbour's hash is one addition away.
AXIS_HASH = np.random.default_rng(0).integers(-(2**63), 2**63, CORNERS) | 1
STEP_HASH = AXIS_HASH.sum() - CORNERS * AXIS_HASH


def smooth_normaliser(length: int) -> np.ndarray:
    return np.convolve(np.ones(length, np.float32), TAPS)[RADIUS:-RADIUS] ** -0.5
