"""Labels for images, as records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.classifier.network import Classifier
from labelmill.models.shared.device import best_device, choose_placement, stacked
from labelmill.models.shared.saving import load_exactly, under
from labelmill.settings.predict import PredictSettings
from labelmill.storage.dataset.records import Record
from labelmill.storage.images import square
from labelmill.storage.model_file import SavedModel
from labelmill.tasks.predict.predictor import DEFAULT_THRESHOLD, Predictor, Size, load_tensors


class LabelPredictor(Predictor):
    _features: list[Tensor] | None = None

    def __init__(
        self, network: Classifier, classes: list[str], names: list[str], side: int, settings: PredictSettings
    ) -> None:
        """`names` are those of the network's `classes` that are wanted."""
        self._network, self._device = network, network.normalise.mean.device
        super().__init__(names, side, settings, self._device.type == "cuda")
        columns = {name: column for column, name in enumerate(classes)}
        self._columns = [columns[name] for name in names]
        self._placement = choose_placement(settings.run.precision, self._device)

    def collect_features(self) -> list[Tensor]:
        """The list that each batch's penultimate features go to from now on."""
        self._features = []
        return self._features

    def prepare(self, image: Image.Image) -> np.ndarray:
        """The whole image as a square, because a centre crop would cut off the objects of added labels."""
        return square(image, self.side)

    @torch.no_grad()
    def process(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        with self._placement.autocast():
            maps = self._network.maps(stacked(prepared, self._device))
        scores = self._network.body.forward_head(maps.float())[:, self._columns].sigmoid().cpu()
        if self._features is not None:
            penultimate = self._network.body.forward_head(maps.float(), pre_logits=True)
            self._features.append(penultimate.flatten(1).half().cpu())
        threshold = self.settings.decide.threshold
        # Unless the user sets a threshold, the best guess is given however weak it is.
        least = (min(DEFAULT_THRESHOLD, own.max().item()) if threshold is None else threshold for own in scores)
        return [{"labels": labels} for labels in map(self.labels, scores, least)]


def load(model: SavedModel, prompts: list[str], settings: PredictSettings) -> LabelPredictor:
    classes, described = model.metadata["classes"], model.metadata["architecture"]
    if unknown := [prompt for prompt in prompts if prompt not in classes]:
        raise LabelmillError(f"A classifier knows only its classes, such as {classes[0]!r}, and not {unknown[0]!r}.")
    network = Classifier(described, len(classes))
    load_exactly(network, under("model", load_tensors(model)))
    return LabelPredictor(network.to(best_device()).eval(), classes, prompts or classes, described["side"], settings)
