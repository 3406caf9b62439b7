"""A saved detector: its network, and the vectors of any prompts."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.saving import load_exactly, under
from labelmill.models.shared.texts import TextMemo
from labelmill.models.shared.weights import named_weights
from labelmill.models.yolo_world.network import YoloArchitecture, YoloWorld
from labelmill.models.yolo_world.texts import BLANK, TextEncoder, centred
from labelmill.storage.model_file import SavedModel
from labelmill.tasks.predict.predictor import load_tensors


class SavedDetector:
    """A detector's file. It holds the vectors of its training texts, so only others need the text encoder."""

    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        self.metadata, self.tensors, self._device = saved.metadata, load_tensors(saved), device
        self._stored = dict(zip([*self.metadata["prompts"], BLANK], self.tensors.get("texts", ())))
        self._encoded = TextMemo(lambda texts: centred(self._encoder(texts), self.tensors["centre"]))

    def network(self) -> YoloWorld:
        network = YoloWorld(YoloArchitecture(**self.metadata["architecture"]))
        load_exactly(network, under("model", self.tensors))
        return network.to(self._device).eval()

    @cached_property
    def _encoder(self) -> TextEncoder:
        weights = named_weights(self.metadata["text_encoder"])
        return TextEncoder(weights, under("tower", self.tensors), choose_placement("float32", self._device))

    def vocabulary(self, prompts: Sequence[str]) -> Tensor:
        """The prompts' unit vectors, and then the blank's if the model expects it."""
        texts = [*prompts, BLANK] if self.metadata["blank"] else prompts
        new = [text for text in texts if text not in self._stored]
        known = self._stored | (dict(zip(new, self._encoded(new))) if new else {})
        return torch.stack([known[text].to(self._device) for text in texts])
