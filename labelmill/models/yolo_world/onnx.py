"""A folded detector as an ONNX graph, and that graph in ONNX Runtime."""

import logging
import warnings

import torch
from torch import Tensor, nn

from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.network import STRIDES, Outputs, decode_boxes, grid_points


class Graph(nn.Module):
    """A detector for export. If `decoded`, it gives scores [B, P, C] and pixel boxes [B, P, 4], and else logits."""

    def __init__(self, folded: Folded, decoded: bool) -> None:
        super().__init__()
        self.folded, self._decoded = folded, decoded
        raw = Outputs._fields[: 4 if folded.model.masks is not None else 2]
        self.names = ["scores", "boxes", *raw[2:]] if decoded else list(raw)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, sides, *rest = self.folded(images)[: len(self.names)]
        if not self._decoded:
            return logits, sides, *rest
        grid = grid_points(images.shape[2], images.shape[3], images.device)
        return (logits.sigmoid(), decode_boxes(sides, *grid), *rest)


def to_onnx(graph: Graph, side: int, any_shape: bool = False, metadata: dict[str, str] | None = None) -> bytes:
    """The graph takes any number of `images`, of `side` x `side` unless it is for `any_shape`."""
    axes = {0: torch.export.Dim("batch")}
    if any_shape:
        axes |= {axis: STRIDES[-1] * torch.export.Dim(name, max=1024) for axis, name in ((2, "rows"), (3, "columns"))}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, side, side),)
        program = torch.onnx.export(
            graph, example, input_names=["images"], output_names=graph.names, dynamic_shapes=(axes,), verbose=False
        )
    assert program is not None
    program.model.metadata_props.update(metadata or {})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with this machine's paths
    return program.model_proto.SerializeToString()


class OnnxNetwork:
    def __init__(self, model: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> Outputs:
        return Outputs(*map(torch.from_numpy, self._session.run(None, {"images": images.contiguous().numpy()})))
