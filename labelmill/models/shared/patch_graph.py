"""The 0/1 graph that links similar patches, held in the form that its device multiplies fastest."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from labelmill.models.shared.cpu_kernels import kernel

Graph = Callable[[Tensor], Tensor]
"""Multiplies each image's link matrix by its vector: float [B, N] -> float [B, N]."""

_BLOCK = 256


def dense_graph(unit: Tensor, tau: float) -> Graph:
    """Link the patches whose cosine exceeds tau. unit: float [B, N, D], rows of length 1 or 0."""
    links = (unit @ unit.mT).gt_(tau)
    return lambda vectors: (links @ vectors.unsqueeze(-1)).squeeze(-1)


def triangular_graph(unit: Tensor, tau: float) -> Graph:
    """The same graph for one image on a CPU: half the products, and an eighth of the bytes to read per step."""
    (patches,) = unit
    links = np.empty((len(patches), len(patches)), np.uint8)
    for start in range(0, len(patches), _BLOCK):
        cosines = (patches[start : start + _BLOCK] @ patches[start:].T).numpy()
        np.greater(cosines, tau, out=links.view(bool)[start : start + _BLOCK, start:])
    return lambda vectors: torch.from_numpy(_multiply_symmetric(links, vectors.numpy()[0])[None])


@kernel
def _multiply_symmetric(upper: np.ndarray, vector: np.ndarray) -> np.ndarray:
    product = np.zeros_like(vector)
    for row in range(len(vector)):
        # Rows start on a multiple of 64, so that the vectorised loop leaves no slow remainder.
        first = row & ~63
        beyond = first + 64
        total = np.float32(0)
        links, values = upper[row, first:beyond], vector[first:beyond]
        for column in range(len(links)):
            total += np.float32(links[column]) * values[column]
        links, values, mirrored = upper[row, beyond:], vector[beyond:], product[beyond:]
        own = vector[row]
        for column in range(len(links)):
            link = np.float32(links[column])
            total += link * values[column]
            mirrored[column] += link * own
        product[row] += total
    return product
