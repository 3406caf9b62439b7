"""Boxes for prompts, as records."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.shared.device import best_device, choose_placement
from labelmill.models.yolo_world.detector import Detections, Selection, detect, fit_within
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.network import Outputs
from labelmill.models.yolo_world.onnx import Graph, OnnxNetwork, to_onnx
from labelmill.settings.predict import PredictSettings
from labelmill.storage import masks
from labelmill.storage.dataset.records import Record
from labelmill.storage.model_file import SavedModel
from labelmill.tasks.predict.predictor import DEFAULT_THRESHOLD, Predictor, Size
from labelmill.tasks.train.yolo_world.saved import SavedDetector


class BoxPredictor(Predictor):
    def __init__(self, folded: Folded, names: list[str], side: int, settings: PredictSettings) -> None:
        device, decide = folded.texts.device, settings.decide
        super().__init__(names, settings.run.resolution or side, settings, device.type == "cuda")
        threshold = DEFAULT_THRESHOLD if decide.threshold is None else decide.threshold
        self._selection = Selection(threshold, decide.nms_iou, decide.max_boxes)
        self._network: Callable[[Tensor], Outputs]
        if settings.run.backend == "onnx":
            self._network, self._like = OnnxNetwork(to_onnx(Graph(folded.cpu(), False), 128, True)), torch.empty(0)
        else:
            dtype = choose_placement(settings.run.precision, device).dtype
            self._network, self._like = folded.for_speed(dtype), torch.empty(0, device=device, dtype=dtype)

    def prepare(self, image: Image.Image) -> np.ndarray:
        return fit_within(np.asarray(image), self.side)

    def process(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        return list(map(self._record, detect(self._network, self._like, prepared, self._selection), sizes))

    def _record(self, found: Detections, size: Size) -> Record:
        boxes = (found.boxes.double() * torch.tensor(size * 2)).round(decimals=2).tolist()
        encoded = repeat(None) if found.masks is None else (masks.encode(one, size) for one in found.masks.numpy())
        labels: dict[int, Record] = {}
        regions = []
        for box, score, index, mask in zip(boxes, found.scores.tolist(), found.texts.tolist(), encoded):
            label = self.label(index, score)
            labels.setdefault(index, label)
            named = {"name": label["name"], "index": index, "score": label["score"]}
            regions.append(named | {"box": box, "mask": mask, "span": None})
        return {"labels": list(labels.values()), "regions": regions}


def fold_for(model: SavedModel, prompts: list[str], device: torch.device) -> tuple[Folded, list[str]]:
    """The network for these prompts, or else for the classes that it was trained on; and their names."""
    names = prompts or model.metadata["classes"]
    if not names:
        raise LabelmillError(f"{model.url} has no classes of its own. Say what to look for with --prompt.")
    saved, own = SavedDetector(model, device), dict(zip(model.metadata["classes"], model.metadata["prompts"]))
    return Folded(saved.network(), saved.vocabulary([own.get(name, name) for name in names]), len(names)), names


def load(model: SavedModel, prompts: list[str], settings: PredictSettings) -> BoxPredictor:
    return BoxPredictor(*fold_for(model, prompts, best_device()), model.metadata["resolution"], settings)
