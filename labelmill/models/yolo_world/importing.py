"""Published weights, in the official layout or Ultralytics', under our names."""

import re

import torch
from torch import Tensor

from labelmill.errors import LabelmillError
from labelmill.models.shared.saving import load_exactly, under
from labelmill.models.yolo_world.network import SIZES, YoloArchitecture, YoloWorld

_OFFICIAL = [
    (r"^backbone\.image_model\.stage4\.2\.conv1", "backbone.pyramid.split"),
    (r"^backbone\.image_model\.stage4\.2\.conv2", "backbone.pyramid.merge"),
    *((rf"^backbone\.image_model\.stage{stage + 1}", f"backbone.stages.{stage}") for stage in range(4)),
    (r"^backbone\.image_model", "backbone"),
    (r"top_down_layers", "layers"),
    (r"bottom_up_layers\.0", "layers.2"),
    (r"bottom_up_layers\.1", "layers.3"),
    (r"downsample_layers", "down"),
    (r"text_enhancer", "pooling"),
    (r"(projections\.\d)\.conv", r"\1"),
    (r"(blocks\.\d|proto_pred)\.conv1", r"\1.0"),
    (r"(blocks\.\d)\.conv2", r"\1.1"),
    (r"proto_pred\.conv", "proto_pred."),
    (r"main_conv", "split"),
    (r"final_conv", "merge"),
    (r"attn_block", "gate"),
    (r"guide_fc", "guide"),
    (r"project_conv", "project"),
    (r"^bbox_head\.head_module\.", ""),
    (r"^reg_preds", "boxes"),
    (r"^cls_preds", "embeddings"),
    (r"^cls_contrasts", "contrasts"),
    (r"^seg_preds", "masks.coefficients"),
    (r"^proto_pred", "masks.prototypes"),
]
_LAST_EMBEDDING = (r"^embeddings\.(\d)\.2", r"contrasts.\1.embed")
_CLIP_LAYER = {
    "layer_norm1": "ln_1",
    "layer_norm2": "ln_2",
    "self_attn.out_proj": "attn.out_proj",
    "mlp.fc1": "mlp.c_fc",
    "mlp.fc2": "mlp.c_proj",
}


def _ultralytics(v1: bool) -> list[tuple[str, str]]:
    layers = {0: "backbone.stem", 9: "backbone.pyramid", 12: "neck.layers.0", 15: "neck.layers.1"}
    layers |= {1 + layer: f"backbone.stages.{layer // 2}.{layer % 2}" for layer in range(8)}
    layers |= {16: "neck.pooling"} if v1 else {}
    later = {16: "neck.down.0", 18: "neck.layers.2", 19: "neck.down.1", 21: "neck.layers.3", 22: "head"}
    layers |= {number + v1: name for number, name in later.items()}
    return [
        *((rf"^model\.{number}\.", f"{name}.") for number, name in layers.items()),
        (r"^head\.cv2", "boxes"),
        (r"^head\.cv3", "embeddings"),
        (r"^head\.cv4", "contrasts"),
        (r"\.m\.(\d)\.cv1", r".blocks.\1.0"),
        (r"\.m\.(\d)\.cv2", r".blocks.\1.1"),
        (r"\.cv1", ".split"),
        (r"\.cv2", ".merge"),
        (r"\.attn\.", ".gate."),
        (r"\.gl\.", ".guide."),
        (r"\.proj_conv", ".project"),
    ]


def is_yolo_world(weights: dict[str, Tensor]) -> bool:
    return any(re.search(r"(cls_contrasts|cv4)\.0\.logit_scale$", name) for name in weights)


def import_detector(weights: dict[str, Tensor]) -> YoloWorld:
    v1 = not any(re.search(r"(cls_contrasts|cv4)\.0\.norm\.", name) for name in weights)
    rules = _ultralytics(v1) if "model.0.conv.weight" in weights else _OFFICIAL
    renamed = {}
    for name, tensor in weights.items():
        if not re.search(r"^backbone\.text_model\.|^clip_model\.|^txt_feats$|\.dfl\.|head_module\.proj$", name):
            for pattern, replacement in (*rules, _LAST_EMBEDDING):
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor.reshape(()) if re.fullmatch(r"contrasts\.\d\.bias", name) else tensor
    try:
        stem, text_width = len(renamed["backbone.stem.conv.weight"]), len(renamed["contrasts.0.embed.weight"])
        size = next(size for size, (widths, _) in SIZES.items() if widths[0] == stem)
    except (KeyError, StopIteration):
        raise LabelmillError("The checkpoint is not a YOLO-World of size S, M, L or X.") from None
    fusion, masks = ("neck.layers.0.gate.bias" in renamed), ("masks.prototypes.0.conv.weight" in renamed)
    model = YoloWorld(YoloArchitecture(size, "v1" if v1 else "v2", text_width, fusion, masks))
    load_exactly(model, renamed)
    return model.eval()


def import_text_tower(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The CLIP that an official checkpoint holds, from transformers' layout into open_clip's. It may be fine-tuned."""
    clip = under("backbone.text_model.model", weights)
    if not (text := under("text_model", clip)):
        return {}
    tower = {
        "token_embedding.weight": text["embeddings.token_embedding.weight"],
        "positional_embedding": text["embeddings.position_embedding.weight"],
        "text_projection": clip["text_projection.weight"].T,
    }
    for part in ("weight", "bias"):
        tower[f"ln_final.{part}"] = text[f"final_layer_norm.{part}"]
        for number in range(sum(name.endswith("mlp.fc1.bias") for name in text)):
            layer, block = under(f"encoder.layers.{number}", text), f"transformer.resblocks.{number}"
            tower[f"{block}.attn.in_proj_{part}"] = torch.cat([layer[f"self_attn.{one}_proj.{part}"] for one in "qkv"])
            tower |= {f"{block}.{ours}.{part}": layer[f"{theirs}.{part}"] for theirs, ours in _CLIP_LAYER.items()}
    return tower
