"""Published YOLO-World weights as a model of ours."""

from dataclasses import asdict

import torch
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.shared.saving import prefixed
from labelmill.models.yolo_world.importing import import_detector, import_text_tower
from labelmill.settings.yolo_world import OPENAI_CLIP
from labelmill.storage.model_file import ModelMetadata
from labelmill.tasks.train.yolo_world.setup import KIND

_ENCODERS = {512: OPENAI_CLIP, 768: "timm/vit_large_patch14_clip_336.openai"}  # by the width of a text
_RESOLUTION = 640


def imported_detector(weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], ModelMetadata]:
    network = import_detector(weights)
    width = network.architecture.text_width
    if width not in _ENCODERS:
        raise LabelmillError(f"Its texts are {width} wide, which no published YOLO-World's are.")
    tensors = prefixed("model", network.state_dict()) | prefixed("tower", import_text_tower(weights))
    metadata: ModelMetadata = {
        "kind": KIND,
        "architecture": asdict(network.architecture),
        "text_encoder": {"name": _ENCODERS[width], "revision": None},
        "resolution": _RESOLUTION,
        "classes": [],
        "prompts": [],
        "blank": "model.0.conv.weight" not in weights,  # the official code adds one, and Ultralytics does not
    }
    return tensors | {"centre": torch.zeros(width)}, metadata
