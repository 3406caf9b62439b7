"""A trained run as the grounder of ground-captions."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from labelmill.models.device import Placement
from labelmill.models.grounding.grounder import Boxes
from labelmill.models.yolo_world.detector import Detections, Selection, detect, fit_within
from labelmill.models.yolo_world.network import Outputs
from labelmill.storage.saved import SavedModel
from labelmill.tasks.yolo_world.saved import SavedDetector


class RunGrounder:
    """Each image has phrases of its own, so the network stays unfolded."""

    def __init__(self, model: SavedModel, placement: Placement) -> None:
        device, self._placement = placement.device, placement
        self._saved, self._side = SavedDetector(model, device), model.about["resolution"]
        self._network, self._like = self._saved.network(), torch.empty(0, device=device)

    def resize(self, image: Image.Image) -> np.ndarray:
        return fit_within(np.asarray(image), self._side)

    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        self._saved.vocabulary([phrase for some in phrases for phrase in some])  # encodes the new ones together
        found = [self._ground(*pair, floor) for pair in zip(images, phrases)]
        owners = torch.cat([torch.full_like(one.texts, number) for number, one in enumerate(found)])
        return Boxes(*map(torch.cat, zip(*(one[:3] for one in found))), images=owners)  # type: ignore[misc]

    def _ground(self, image: np.ndarray, phrases: Sequence[str], floor: float) -> Detections:
        def network(pixels: torch.Tensor) -> Outputs:
            with self._placement.autocast():
                outputs = self._network(pixels, self._saved.vocabulary(phrases)[None])
            return Outputs(outputs.logits[..., : len(phrases)], outputs.sides)

        return detect(network, self._like, [image], Selection(floor))[0]
