"""A trained run as the grounder of ground-captions."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from labelmill.models.grounding.grounder import Boxes
from labelmill.models.yolo_world.detector import Selection, detect, fit_within
from labelmill.models.yolo_world.network import Outputs
from labelmill.storage.saved import SavedModel
from labelmill.tasks.yolo_world.saved import SavedDetector


class RunGrounder:
    """Each image has phrases of its own, so the network stays unfolded."""

    def __init__(self, model: SavedModel, device: torch.device, dtype: torch.dtype) -> None:
        self._saved, self._side, self._dtype = SavedDetector(model, device), model.about["resolution"], dtype
        self._network, self._like = self._saved.network(), torch.empty(0, device=device)

    def resize(self, image: Image.Image) -> np.ndarray:
        return fit_within(np.asarray(image), self._side)

    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> list[Boxes]:
        self._saved.vocabulary([phrase for some in phrases for phrase in some])  # encodes the new ones together
        return [self._ground(image, own, floor) for image, own in zip(images, phrases)]

    def _ground(self, image: np.ndarray, phrases: Sequence[str], floor: float) -> Boxes:
        def network(pixels: torch.Tensor) -> Outputs:
            with torch.autocast(pixels.device.type, self._dtype, enabled=self._dtype != torch.float32):
                outputs = self._network(pixels, self._saved.vocabulary(phrases)[None])
            return Outputs(outputs.logits[..., : len(phrases)], outputs.sides)

        return Boxes(*detect(network, self._like, [image], Selection(floor))[0][:3])
