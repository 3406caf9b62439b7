"""A saved detector: its network, and the vectors of any prompts."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from labelmill.models.device import choose_placement
from labelmill.models.saving import load_exactly, under
from labelmill.models.texts import TextMemo
from labelmill.models.weights import named_weights
from labelmill.models.yolo_world.network import Architecture, YoloWorld
from labelmill.models.yolo_world.texts import BLANK, TextEncoder, centred
from labelmill.storage.saved import SavedModel
from labelmill.tasks.prediction.predictor import load_tensors


class SavedDetector:
    """The texts that it was trained with are in its file. Only others need the text encoder."""

    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        self.about, self.tensors, self._device = saved.about, load_tensors(saved), device
        self._stored = dict(zip([*self.about["prompts"], BLANK], self.tensors.get("texts", ())))
        self._encoded = TextMemo(lambda texts: centred(self._encoder(texts), self.tensors["centre"]))

    def network(self) -> YoloWorld:
        network = YoloWorld(Architecture(**self.about["architecture"]))
        load_exactly(network, under("model", self.tensors))
        return network.to(self._device).eval()

    @cached_property
    def _encoder(self) -> TextEncoder:
        return TextEncoder(
            named_weights(self.about["text_encoder"]),
            under("tower", self.tensors),
            choose_placement("float32", self._device),
        )

    def vocabulary(self, prompts: Sequence[str]) -> Tensor:
        """The prompts' unit vectors, and then the blank's if the model expects it."""
        texts = [*prompts, *[BLANK] * self.about["blank"]]
        new = [text for text in texts if text not in self._stored]
        known = self._stored | (dict(zip(new, self._encoded(new))) if new else {})
        return torch.stack([known[text].to(self._device) for text in texts])
