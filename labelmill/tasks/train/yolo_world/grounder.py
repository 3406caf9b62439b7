"""A trained run as the grounder of ground-captions."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.models.ground.grounder import Boxes
from labelmill.models.shared.device import Placement, upload
from labelmill.models.yolo_world.detector import Selection, detect, fit_within
from labelmill.models.yolo_world.network import Outputs
from labelmill.storage.model_file import SavedModel
from labelmill.tasks.train.yolo_world.saved import SavedDetector


class RunGrounder:
    """A trained detector as a grounder. Each image has its own phrases, so they are not folded into the weights."""

    def __init__(self, model: SavedModel, placement: Placement) -> None:
        device, self._placement = placement.device, placement
        self._saved, self.side = SavedDetector(model, device), model.metadata["resolution"]
        self._network, self._like = self._saved.network(), torch.empty(0, device=device)

    def resize(self, image: Image.Image) -> np.ndarray:
        return fit_within(np.asarray(image), self.side)

    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        self._saved.vocabulary([phrase for some in phrases for phrase in some])  # encodes the new ones together
        vocabularies = list(map(self._saved.vocabulary, phrases))
        # The neck takes the best of the texts, so repeating the last one changes nothing.
        places = torch.arange(max(map(len, vocabularies)), device=self._like.device)
        texts = torch.stack([own[places.clamp(max=len(own) - 1)] for own in vocabularies])
        asked = places < upload(list(map(len, phrases)), places.device)[:, None]
        found = detect(self._outputs, self._like, images, Selection(floor), texts, asked)
        owners = torch.cat([torch.full_like(one.texts, number) for number, one in enumerate(found)])
        corners, confidences, numbers = map(torch.cat, zip(*(one[:3] for one in found)))
        return Boxes(corners, confidences, numbers, owners)

    def _outputs(self, pixels: Tensor, texts: Tensor, asked: Tensor) -> Outputs:
        with self._placement.autocast():
            logits, sides, *_ = self._network(pixels, texts)
        return Outputs(logits.where(asked[:, None], -torch.inf), sides)
