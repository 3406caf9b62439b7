"""Detectors to and from other tools: published weights in, ONNX out."""

import json
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.saving import prefixed
from labelmill.models.yolo_world.importing import import_detector, import_text_tower
from labelmill.models.yolo_world.onnx import Graph, OnnxNetwork, to_onnx
from labelmill.settings.yolo_world import OPENAI_CLIP
from labelmill.storage.saved import SavedModel
from labelmill.tasks.yolo_world.planning import KIND
from labelmill.tasks.yolo_world.predictor import fold_for

_ENCODERS = {512: OPENAI_CLIP, 768: "timm/vit_large_patch14_clip_336.openai"}  # by the width of a text
_RESOLUTION = 640
_TOLERANCE = 1e-3


def imported(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    network = import_detector(weights)
    width = network.architecture.text_width
    if width not in _ENCODERS:
        raise LabelmillError(f"Its texts are {width} wide, which no published YOLO-World's are.")
    tensors = prefixed("model", network.state_dict()) | prefixed("tower", import_text_tower(weights))
    about = {
        "kind": KIND,
        "architecture": asdict(network.architecture),
        "text_encoder": {"name": _ENCODERS[width], "revision": None},
        "resolution": _RESOLUTION,
        "classes": [],
        "prompts": [],
        "blank": "model.0.conv.weight" not in weights,  # the official code adds one, and Ultralytics does not
    }
    return tensors | {"centre": torch.zeros(width)}, about


def checked_onnx(model: SavedModel, prompts: list[str], side: int | None) -> bytes:
    """The graph for these prompts, once ONNX Runtime has been seen to give what torch does."""
    side = side or model.about["resolution"]
    if side % 32:
        raise LabelmillError("run.resolution must be a multiple of 32.")
    folded, names = fold_for(model, prompts, torch.device("cpu"))
    graph = Graph(folded, decoded=True)
    data = to_onnx(graph, side, metadata={"exported_by": "labelmill", "names": json.dumps(names)})
    images = torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    for name, ours, theirs in zip(graph.names, graph(images), OnnxNetwork(data)(images)):
        if (error := (ours - theirs).abs().max() / ours.abs().max().clamp(min=1)) > _TOLERANCE:
            raise LabelmillError(f"ONNX Runtime's {name} differ from torch's by {error:.1g}, so nothing was written.")
    return data
