"""Classifiers of pooled features, cross-fitted: one per fold, which never sees that fold's images."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEATURE_LENGTH = 8.0
_MIN_STEPS = 120
_RATE, _WEIGHT_DECAY, _DROPOUT = 0.1, 1e-3, 0.2


class FeatureRows(NamedTuple):
    features: np.ndarray  # float16 [M, views, D]; may be a map of a file
    rows: np.ndarray  # [N], into features
    labels: np.ndarray  # [N]
    folds: np.ndarray  # [N]


class Heads(nn.Module):
    """A linear probe if `hidden` is 0, else a two-layer MLP. With one fold, it is trained on everything."""

    centre: Tensor
    sharpness: Tensor

    def __init__(self, folds: int, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        sizes = [features, hidden, classes] if hidden else [features, classes]
        self.weights = nn.ParameterList(torch.zeros(folds, a, b) for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(torch.zeros(folds, 1, size) for size in sizes[1:])
        if hidden:
            nn.init.normal_(self.weights[0], std=1 / _FEATURE_LENGTH, generator=torch.Generator().manual_seed(0))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("sharpness", torch.ones(()))
        self.folds, self.classes = folds, classes

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Heads":
        folds, features, first = state["weights.0"].shape
        last = state.get("weights.1")
        heads = cls(folds, features, 0, first) if last is None else cls(folds, features, first, last.shape[2])
        heads.load_state_dict(state)
        return heads

    def forward(self, features: Tensor, folds: slice = slice(None), keep: Tensor | float = 1.0) -> Tensor:
        """features: [N, D]; returns logits [folds, N, C]."""
        values = F.normalize(features.float() - self.centre, dim=1) * (_FEATURE_LENGTH * keep)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            values = (F.gelu(values) if layer else values) @ weight[folds] + bias[folds]
        return values * self.sharpness

    @torch.no_grad()
    def held_out(self, features: Tensor, fold: int) -> Tensor:
        """Log-probabilities [N, C] for features of images in one fold."""
        fold %= self.folds
        return self(features.to(self.centre.device), slice(fold, fold + 1))[0].log_softmax(1)


def train(heads: Heads, examples: FeatureRows, epochs: int) -> None:
    """Cross-entropy, by SGD with Nesterov momentum on a cosine schedule. All folds share each batch."""
    device, random = heads.centre.device, np.random.default_rng(0)
    features, rows, labels, folds = examples
    batch = min(len(rows), 256 if len(rows) < 100_000 else 1024)
    steps = max(_MIN_STEPS, epochs * math.ceil(len(rows) / batch))
    optimiser = torch.optim.SGD(heads.parameters(), _RATE, momentum=0.9, nesterov=True, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    balance = torch.from_numpy(np.bincount(labels, minlength=heads.classes).clip(1) ** -0.5).float().to(device)
    noise = torch.Generator(device).manual_seed(0)
    for _ in range(steps):
        chosen = np.sort(random.integers(len(rows), size=batch))
        views = random.integers(features.shape[1], size=batch)
        arrays = (features[rows[chosen], views], labels[chosen], folds[chosen])
        inputs, targets, left_out = (torch.from_numpy(array).to(device) for array in arrays)
        keep = (torch.rand(inputs.shape, generator=noise, device=device) >= _DROPOUT) / (1 - _DROPOUT)
        losses = F.cross_entropy(heads(inputs, keep=keep).mT, targets.expand(heads.folds, -1), reduction="none")
        seen = (left_out % heads.folds != torch.arange(heads.folds, device=device)[:, None]) | (heads.folds == 1)
        weights = balance[targets] * seen
        optimiser.zero_grad()
        ((losses * weights).sum(1) / weights.sum(1).clamp(min=1e-9)).sum().backward()
        optimiser.step()
        schedule.step()


def calibrate(heads: Heads, examples: FeatureRows) -> float:
    """Set the sharpness that best explains held-out examples, and return the accuracy on them."""
    features, rows, labels, folds = examples
    logits, folds = torch.empty(len(rows), heads.classes), folds % heads.folds
    for fold in np.unique(folds):
        logits[folds == fold] = heads.held_out(torch.from_numpy(features[rows[folds == fold], 0]), fold).cpu()
    targets = torch.from_numpy(labels)
    if heads.folds > 1:
        choices = torch.logspace(-1.5, 0.6, 30)
        best = choices[torch.stack([F.cross_entropy(logits * choice, targets) for choice in choices]).argmin()]
        heads.sharpness *= best.item() * len(rows) / (len(rows) + 10)  # a handful of images proves little
    return (logits.argmax(1) == targets).float().mean().item()
