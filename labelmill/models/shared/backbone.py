"""Patch features of a self-supervised ViT: DINO, DINOv2 with or without registers, or DINOv3."""

from functools import partial

import torch
from torch import Tensor, nn

from labelmill.models.shared.device import Pictures, Placement, to_batch
from labelmill.models.shared.pretrained import load_transformer

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone:
    def __init__(self, folder: str, placement: Placement, int8: bool = False) -> None:
        from transformers import AutoConfig, AutoModel

        config = AutoConfig.from_pretrained(folder)
        is_dino = config.model_type == "vit"
        options = {"add_pooling_layer": False} if is_dino else {}
        self.model = model = load_transformer(AutoModel, folder, placement.device, placement.dtype, **options)
        # In int8, single patches stray far enough to move a cut. Their mean under a box does not.
        self._shortcuts = placement._replace(int8=int8 and placement.int8).shortcuts()
        self.patch_size: int = config.patch_size
        self._options = {"interpolate_pos_encoding": True} if is_dino else {}
        self._seen: dict[str, Tensor] = {}
        for feature, suffix in (("keys", ".k_proj"), ("values", ".v_proj")):
            last = [module for name, module in model.named_modules() if name.endswith(suffix)][-1]
            last.register_forward_hook(partial(self._keep, feature))

    def _keep(self, feature: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        self._seen[feature] = output

    @torch.no_grad()
    def __call__(self, images: Pictures) -> dict[str, Tensor]:
        """From square uint8 images, the last block's "keys" and "values" and the final "tokens": [B, H, W, D] each."""
        pixels = to_batch(images, _IMAGENET_MEAN, _IMAGENET_STD, next(self.model.parameters()))
        self._seen = features = {}
        with self._shortcuts:
            features["tokens"] = self.model(pixels, **self._options).last_hidden_state
        side = pixels.shape[-1] // self.patch_size
        # The class and register tokens come first.
        return {name: tokens[:, -side * side :].unflatten(1, (side, side)) for name, tokens in features.items()}
