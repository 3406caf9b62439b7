"""The official RAM checkpoint under our names, and Swin's position tables at another resolution."""

import math
import re

import numpy as np
import torch
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.ram.network import Ram, RamArchitecture
from labelmill.models.shared.saving import load_exactly

_TABLE = "relative_position_bias_table"
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_UNUSED = (
    r"relative_position_index|attn_mask|position_ids|^visual_encoder\.head|predictions\.decoder\.bias"
    r"|^tag_encoder\.encoder\.layer\.[01]\.(crossattention|intermediate|output)\."  # the tagging head's, again
)
_RULES = [
    (r"^visual_encoder\.layers\.(\d)\.downsample", lambda stage: f"encoder.body.layers.{int(stage[1]) + 1}.downsample"),
    (r"^visual_encoder", "encoder.body"),
    (r"^image_proj", "encoder.project"),
    (r"^wordvec_proj", "decoder.queries"),
    (r"^fc\.", "decoder.score."),
    (r"^(tagging_head|vision_multi)\.encoder\.layer", "decoder.layers"),
    (r"encoder\.layer\.(\d+)\.attention", r"attentions.\1"),
    (r"^tag_encoder\.encoder\.layer\.(\d+)", lambda layer: f"tag_encoder.layers.{int(layer[1]) - 2}"),
    (r"encoder\.layer\.", "layers."),
    (r"^tag_encoder", "captioner.interaction"),
    (r"^text_decoder\.bert", "captioner.writer"),
    (r"^text_decoder\.cls\.predictions\.transform\.dense", "captioner.head.0"),
    (r"^text_decoder\.cls\.predictions\.transform\.LayerNorm", "captioner.head.2"),
    (r"^text_decoder\.cls\.predictions(\.decoder)?", "captioner.head.3"),
    (r"embeddings\.(word|position)_embeddings", r"\1s"),
    (r"crossattention", "cross"),
    (r"\.self\.", "."),
    (r"(cross|attentions\.\d+)\.output\.dense", r"\1.out"),
    (r"intermediate\.dense", "expand"),
    (r"output\.dense", "shrink"),
    (r"(output|embeddings)\.LayerNorm", "norm"),
]


def is_ram(weights: dict[str, Tensor]) -> bool:
    return any(name.startswith("visual_encoder.") for name in weights)


def import_tagger(weights: dict[str, Tensor]) -> tuple[Ram, Tensor]:
    """The model, and its label queries."""
    renamed = {}
    for name, tensor in weights.items():
        if not re.search(_UNUSED, name):
            for pattern, replacement in _RULES:
                name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
            renamed[name] = tensor.float()
    try:
        queries, (width, text_width) = renamed.pop("label_embed"), renamed["decoder.queries.weight"].shape
        tables = [renamed[f"encoder.body.layers.{stage}.blocks.0.attn.{_TABLE}"] for stage in range(4)]
        stem = len(renamed["encoder.body.patch_embed.proj.weight"])
    except KeyError as error:
        raise LabelmillError(f"The checkpoint does not fit RAM: it lacks {error}.") from None
    if not queries.any(1).all():
        raise LabelmillError("Some of its label queries are all zero, so those tags were never learnt.")
    depths = [sum(bool(re.search(rf"layers\.{stage}\..*{_TABLE}", name)) for name in renamed) for stage in range(4)]
    arguments = {"embed_dim": stem, "depths": depths, "num_heads": [table.shape[1] for table in tables]}
    encoder = {"architecture": "swin_large_patch4_window12_384", "arguments": arguments, **_IMAGENET}
    layers = sum(bool(re.fullmatch(r"captioner\.writer\.attentions\.\d+\.out\.bias", name)) for name in renamed)
    side, words = 16 * (math.isqrt(len(tables[0])) + 1), len(renamed.get("captioner.writer.words.weight", ()))
    model = Ram(RamArchitecture(encoder, side, text_width, width, layers, words))
    load_exactly(model, renamed)
    return model.eval(), queries


def fitted_to(model: Ram, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """`weights`, with any position tables at the size of the model's."""
    own = model.state_dict()
    return weights | {name: resize_table(weights[name], len(own[name])) for name in own if name.endswith(_TABLE)}


def resize_table(table: Tensor, rows: int) -> Tensor:
    """[S * S, heads] to [rows, heads]. Known offsets spread geometrically, so 0 and 1 keep their values."""
    from scipy.interpolate import make_interp_spline
    from scipy.optimize import brentq

    have, want = math.isqrt(len(table)), math.isqrt(rows)
    if have == want:
        return table
    powers = np.arange(have // 2)
    ratio = brentq(lambda ratio: (ratio**powers).sum() - want // 2, 1e-3, want) if have > 3 else 1
    outward = np.cumsum(ratio**powers)
    known, wanted = np.concatenate([-outward[::-1], [0], outward]), np.arange(want) - want // 2
    spline = torch.from_numpy(make_interp_spline(known, np.eye(have), min(3, have - 1))(wanted)).to(table)
    return torch.einsum("ay,bx,yxh->abh", spline, spline, table.view(have, have, -1)).flatten(0, 1)
