"""Any detector as a source of proposals."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from labelmill.models.ground.grounder import Grounder, Proposals
from labelmill.models.shared.boxes import by_image

_FLOOR = 0.01
_MOST_PAIRS = 1000


class Proposer(Protocol):
    side: int

    def resize(self, image: Image.Image) -> np.ndarray:
        """The uint8 [H, W, 3] picture that the model sees. Safe on any thread."""

    def propose(self, images: Sequence[np.ndarray], prompts: Sequence[str]) -> list[Proposals]: ...


class GrounderProposer:
    """A grounder's boxes at a low floor. It gives no tokens, so examples teach from the backbone's features alone."""

    def __init__(self, grounder: Grounder) -> None:
        self._grounder, self.side, self.resize = grounder, grounder.side, grounder.resize

    def propose(self, images: Sequence[np.ndarray], prompts: Sequence[str]) -> list[Proposals]:
        pairs, found = self._grounder(images, [prompts] * len(images), _FLOOR), []
        for own in map(pairs.take, by_image(pairs.images, len(images))):
            own = own.take(own.confidences.argsort(descending=True, stable=True)[:_MOST_PAIRS])
            corners, boxes = own.corners.float().unique(dim=0, return_inverse=True)
            confidences = corners.new_full((len(corners), len(prompts)), _FLOOR / 2)
            confidences[boxes, own.phrases] = own.confidences.float()
            found.append(Proposals(corners, torch.logit(confidences, 1e-4), corners[:, :0]))
        return found
