"""Training a classifier on several soft labels per image (arXiv 2603.05729, section 5)."""

import math
from typing import Any, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from labelmill.models.shared.pretrained import Normalise, build_timm
from labelmill.models.train.learner import Objective


class Classifier(nn.Module):
    def __init__(self, described: dict[str, Any], classes: int, folder: str | None = None) -> None:
        super().__init__()
        resized = {"img_size": described["side"]} if described.get("fixed_side") else {}
        self.body = build_timm(described, folder, num_classes=classes, **resized)
        self.normalise = Normalise(described)

    def maps(self, pixels: Tensor) -> Tensor:
        """pixels: [B, H, W, 3], from 0 to 255."""
        return self.body.forward_features(self.normalise(pixels.permute(0, 3, 1, 2)))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body.forward_head(self.maps(pixels))

    def head_names(self) -> list[str]:
        heads = self.body.get_classifier()
        own = {one for head in (heads if isinstance(heads, tuple) else [heads]) for one in head.parameters()}
        return [name for name, parameter in self.named_parameters() if parameter in own]


class ClassifierBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, H, W, 3]
    targets: Tensor  # float [B, C]


def mixed(batch: ClassifierBatch, mixup: float, cutmix: float, random: Generator) -> ClassifierBatch:
    """Blend each image with its mirror in the batch, or paste a part of that one in. The targets mix alike."""
    if not (mixup or cutmix):
        return batch
    pixels, others = batch.pixels, batch.pixels.flip(0)
    if cutmix and (not mixup or random.random() < 0.5):
        scale = math.sqrt(1 - random.beta(cutmix, cutmix))
        height, width = (round(side * scale) for side in pixels.shape[1:3])
        top, left = (random.integers(whole - part + 1) for whole, part in zip(pixels.shape[1:3], (height, width)))
        pixels = pixels.clone()
        pixels[:, top : top + height, left : left + width] = others[:, top : top + height, left : left + width]
        kept = 1 - height * width / pixels.shape[1:3].numel()
    else:
        kept = random.beta(mixup, mixup)
        pixels = torch.lerp(others.float(), pixels.float(), kept).round_().to(torch.uint8)
    return ClassifierBatch(pixels, torch.lerp(batch.targets.flip(0), batch.targets, kept))


class Classification(Objective):
    def __init__(self, model: Classifier, head_factor: float) -> None:
        super().__init__()
        self.model, self._head_factor = model, head_factor
        self._head = {f"model.{name}" for name in model.head_names()}

    def rate_factor(self, name: str) -> float:
        return self._head_factor if name in self._head else 1.0

    def forward(self, batch: ClassifierBatch) -> dict[str, Tensor]:
        errors = F.binary_cross_entropy_with_logits(self.model(batch.pixels).float(), batch.targets, reduction="none")
        return {"bce": errors.sum(1).mean()}


def neighbour_entropy(features: Tensor, k: int = 3) -> float:
    """Kozachenko and Leonenko's estimate, in nats, for the directions of features [N, D]. Higher is more spread out."""
    unit, (count, width) = F.normalize(features.float()), features.shape
    distances = torch.cat([torch.cdist(some, unit).kthvalue(k + 1).values for some in unit.split(1024)])
    ball = width / 2 * math.log(math.pi) - math.lgamma(width / 2 + 1)
    neighbours = torch.tensor([count, k], dtype=torch.float64).digamma()
    return (neighbours[0] - neighbours[1] + ball + width * distances.clamp(min=1e-6).double().log().mean()).item()
