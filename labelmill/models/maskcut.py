"""MaskCut (Wang et al., CutLER, 2023): find objects by repeated normalised cuts of a graph of patches."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.flooding import flood
from labelmill.models.shared.patch_graph import Graph, dense_graph, triangular_graph

_WEAK_LINK = 1e-5
_MAX_STEPS = 120
_STEPS_PER_CHECK = 4
_EIGENVECTOR_ERROR = 2e-5
_TIE = 2e-5


@torch.no_grad()
def maskcut(features: Tensor, tau: float, n: int) -> Tensor:
    """Cut up to n objects out of each image. A discarded cut is empty, and an image's masks never overlap.

    features: float [B, H, W, D]; returns bool [B, n, H, W] on the same device.
    """
    images, height, width, _ = features.shape
    unit = F.normalize(features.flatten(1, 2).float(), dim=-1)
    if unit.is_cpu:
        # One image at a time keeps its graph in the processor's cache.
        groups = [(triangular_graph, unit[index : index + 1]) for index in range(images)]
    else:
        groups = [(dense_graph, unit)]
    masks = [cut_graph(link(group, tau), (len(group), n, height, width), unit.device) for link, group in groups]
    return torch.cat(masks) if masks else unit.new_zeros((0, n, height, width), dtype=torch.bool)


def cut_graph(graph: Graph, shape: tuple[int, int, int, int], device: torch.device) -> Tensor:
    """Make the cuts of a batch. shape: (B, n, H, W) of the result."""
    images, cuts, height, width = shape
    masks = torch.zeros(shape, dtype=torch.bool, device=device)
    taken = previous = masks.new_zeros(images, height, width)
    for cut in range(cuts):
        if cut == 0 or previous.any():  # after a discarded cut, the graph and so its answer are unchanged
            objects = _seeded_objects(_second_eigenvector(graph, (~taken).flatten(1).float()).view_as(taken))
        shared, joined, size = (cells.sum((1, 2)) for cells in (objects & previous, objects | previous, objects))
        kept = (size > 0.01 * height * width) & (2 * shared <= joined) | (cut == 0)
        previous = objects & kept[:, None, None]
        masks[:, cut] = previous & ~taken
        taken = taken | previous
    return masks


def _second_eigenvector(graph: Graph, free: Tensor) -> Tensor:
    """Solve (D - A) v = lambda D v by Lanczos steps on D^-1/2 A D^-1/2, whose first eigenvector is known.

    free: float [B, N], 0 for the patches of earlier masks. Each image stops at its own step, whatever the batch.
    """
    images, patches = free.shape
    strong = free * (1 - _WEAK_LINK)

    def affinity(vectors: Tensor) -> Tensor:
        return torch.addcmul(vectors.sum(1, keepdim=True) * _WEAK_LINK, graph(vectors * free), strong)

    root = affinity(torch.ones_like(free)).sqrt()
    basis = free.new_empty(images, _MAX_STEPS + 2, patches)
    projected = free.new_zeros(images, _MAX_STEPS + 2, _MAX_STEPS + 2)
    basis[:, 0] = F.normalize(root, dim=1)

    def extend(vectors: Tensor, step: int) -> Tensor:
        known, rest = basis[:, :step], vectors.unsqueeze(1)
        overlaps = rest @ known.mT
        rest = torch.baddbmm(rest, overlaps, known, alpha=-1)
        rest = torch.baddbmm(rest, rest @ known.mT, known, alpha=-1)  # twice is enough in float32
        length = torch.linalg.vector_norm(rest, dim=2)
        projected[:, step - 1 : step, :step] = overlaps
        basis[:, step] = rest[:, 0] / length.clamp(min=1e-9)
        return length[:, 0]

    extend(_start_vector(patches, free.device) * root * free, 1)
    answer = torch.zeros_like(free)
    solved = torch.zeros(images, dtype=torch.bool, device=free.device)
    for step in range(1, _MAX_STEPS + 1):
        length = extend(affinity(basis[:, step] / root) / root, step + 1)
        if step % _STEPS_PER_CHECK or step == _STEPS_PER_CHECK:
            continue
        values, vectors = torch.linalg.eigh(projected[:, 1 : step + 1, 1 : step + 1].double())
        best = vectors[:, :, -1].float()
        answer = torch.where(solved[:, None], answer, (best.unsqueeze(1) @ basis[:, 1 : step + 1])[:, 0])
        residual = length * best[:, -1].abs()
        solved |= residual < (_EIGENVECTOR_ERROR * (values[:, -1] - values[:, -2])).clamp(min=1e-8)
        if solved.all():
            break
    return answer / root


@cache
def _start_vector(patches: int, device: torch.device) -> Tensor:
    return torch.randn(patches, generator=torch.Generator().manual_seed(0)).to(device)


def _seeded_objects(vectors: Tensor) -> Tensor:
    """The connected part of each foreground that holds its strongest patch. vectors: float [B, H, W]."""
    grid: Any = {"dim": (1, 2), "keepdim": True}
    vectors = vectors.where(vectors.amax(**grid) >= -vectors.amin(**grid), -vectors)
    foreground = vectors > vectors.mean(**grid)
    inverted = torch.stack([foreground[:, y, x] for y in (0, -1) for x in (0, -1)]).sum(0)[:, None, None] >= 3
    foreground, vectors = foreground ^ inverted, vectors.where(~inverted, -vectors)
    # Patches with the same links tie exactly. The first wins, so that rounding has no say.
    strongest = (vectors >= vectors.amax(**grid) - _TIE * vectors.amax(**grid).abs()).flatten(1)
    return flood((strongest & (strongest.cumsum(1) == 1)).view_as(foreground), foreground)
