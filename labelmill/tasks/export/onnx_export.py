"""A trained detector as an ONNX graph with fixed prompts."""

import json
from collections.abc import Sequence

import torch

from labelmill.errors import LabelmillError
from labelmill.models.yolo_world.onnx import Graph, OnnxNetwork, to_onnx
from labelmill.storage import files
from labelmill.storage.exports.replacing import check_replaceable, replace_file
from labelmill.storage.model_file import SavedModel, open_model
from labelmill.tasks.train.yolo_world.predictor import fold_for

_TOLERANCE = 1e-3


def export_onnx(run: str, output: str, prompts: Sequence[str], side: int | None) -> str:
    """Write a detector to a `.onnx` file, or to `model.onnx` in a folder. Returns the file."""
    url = files.absolute(output if output.endswith(".onnx") else f"{output}/model.onnx")
    model = open_model(run, "yolo-world")
    check_replaceable(url)
    replace_file(url, checked_onnx(model, list(prompts), side))
    return url


def checked_onnx(model: SavedModel, prompts: list[str], side: int | None) -> bytes:
    """The graph for these prompts, once ONNX Runtime has been seen to give what torch does."""
    side = side or model.metadata["resolution"]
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
