"""What one training step of YOLO-World computes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from labelmill.models.train.learner import Objective
from labelmill.models.yolo_world.augment import Scene
from labelmill.models.yolo_world.detector import as_input
from labelmill.models.yolo_world.loss import Targets, detection_losses
from labelmill.models.yolo_world.network import YoloWorld


class DetectorBatch(NamedTuple):
    pixels: Tensor  # uint8 [B, H, W, 3]
    vocabularies: Tensor  # long [B, C], into all texts
    targets: Targets


def collate(samples: Sequence[tuple[Scene, np.ndarray, float]]) -> DetectorBatch:
    """Each sample is a scene, its vocabulary, and its lambda."""
    scenes, vocabularies, exact = zip(*samples)
    most = max(1, *(len(scene.boxes) for scene in scenes))

    def padded(arrays: list[np.ndarray]) -> Tensor:
        rest = [(0, 0)] * (arrays[0].ndim - 1)
        return torch.from_numpy(np.stack([np.pad(one, [(0, most - len(one)), *rest]) for one in arrays]))

    targets = Targets(
        padded([scene.boxes for scene in scenes]).float(),
        padded([scene.texts for scene in scenes]).long(),
        torch.tensor(exact, dtype=torch.float32),
        None if scenes[0].masks is None else padded([scene.masks > 127 for scene in scenes]),
    )
    pixels = torch.from_numpy(np.stack([scene.pixels for scene in scenes]))
    return DetectorBatch(pixels, torch.from_numpy(np.stack(vocabularies)), targets)


class Detection(Objective):
    def __init__(self, model: YoloWorld, texts: nn.Module, rate_factors: dict[str, float] | None = None) -> None:
        """`texts` maps text numbers to unit vectors. `rate_factors` go by how parameters' names start."""
        super().__init__()
        self.model, self.texts, self._rate_factors = model, texts, rate_factors or {}

    def rate_factor(self, name: str) -> float:
        return next((factor for start, factor in self._rate_factors.items() if name.startswith(start)), 1.0)

    def forward(self, batch: DetectorBatch) -> dict[str, Tensor]:
        texts = self.texts(batch.vocabularies).float()
        outputs = self.model(as_input(batch.pixels, texts), texts)
        with torch.autocast(texts.device.type, enabled=False):
            return detection_losses(outputs, batch.targets, batch.pixels.shape[1])
