"""An open_clip image-text model."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules import module as hooks

from labelmill.errors import LabelmillError
from labelmill.models.shared.device import Pictures, Placement, to_batch
from labelmill.models.shared.texts import kept_on_disk
from labelmill.models.shared.weights import Weights

_TEXT_BATCH = {"cpu": 16, "cuda": 256}


SAME_MEANING = 0.925  # a cosine of texts: "woman" is no rival of "person"


class Scorer:
    """An image-text model. Its text tower is loaded on first use, so a cached vocabulary never needs it."""

    def __init__(self, weights: Weights, placement: Placement, images: bool = True) -> None:
        self._weights, self._name = weights, f"local-dir:{weights.folder()}"
        self.device, self._precision, self._shortcuts = placement.device, placement[1:], placement.shortcuts()
        self._like = torch.empty(0, device=placement.device, dtype=placement.dtype)
        self.model = _without_weights(self._name)
        self._preprocess = self.model.visual.preprocess_cfg
        self.size = int(np.max(self._preprocess["size"]))
        self.pools_by_attention = weights.pools_by_attention()
        if not images:
            del self.model.visual
        self.scale = self._load(lambda name: images and name.startswith("visual."))["logit_scale"].exp().item()

    def _load(self, wanted: Callable[[str], bool]) -> dict[str, Tensor]:
        """Load some of the checkpoint, and return all of it."""
        from open_clip.factory import load_state_dict

        folder = self._weights.folder()
        checkpoints = [*folder.glob("open_clip*.safetensors"), *folder.glob("open_clip*.bin")]
        state = load_state_dict(str(checkpoints[0])) if checkpoints else {}
        if missing := self.model.state_dict().keys() - state.keys():
            raise LabelmillError(f"The scorer {self._weights.name} lacks weights, such as {min(missing)}.")
        chosen = {name: one.to(self._like) for name, one in state.items() if wanted(name) and one.is_floating_point()}
        self.model.load_state_dict(chosen, strict=False, assign=True)
        return state

    @cached_property
    def tokenize(self) -> Callable[[list[str]], Tensor]:
        import open_clip

        self._load(lambda name: not name.startswith("visual."))
        self.model.to(self._like)  # its buffers too
        return open_clip.get_tokenizer(self._name)

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors, float [T, D]."""
        tokens = self.tokenize(list(texts)).to(self.device)
        with self._shortcuts:
            parts = [encode_tokens(self.model, part) for part in tokens.split(_TEXT_BATCH[self.device.type])]
        return F.normalize(torch.cat(parts).float())

    def embed_vocabulary(self, texts: Sequence[str]) -> Tensor:
        """`embed_texts`, kept on this machine: a thousand class names take a CPU half a minute."""
        return kept_on_disk(texts, self.embed_texts, (self._weights.revision, self._precision)).to(self.device)

    def pixels(self, images: Pictures) -> Tensor:
        return to_batch(images, self._preprocess["mean"], self._preprocess["std"], self._like)

    @torch.no_grad()
    def embed_images(self, images: Pictures) -> Tensor:
        """Unit vectors, float [B, D]."""
        return F.normalize(self._encode(self.pixels(images)).float())

    @torch.no_grad()
    def embed_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 [B, H, W, 3] of any size, to embeddings that are not normalised."""
        resized = F.interpolate(self.pixels(pixels).float(), self.size, mode="bilinear", antialias=True)
        return self._encode(resized.to(self._like))

    def _encode(self, pixels: Tensor) -> Tensor:
        with self._shortcuts:
            return self.model.encode_image(pixels)

    @torch.no_grad()
    def patch_tokens(self, images: Pictures) -> Tensor:
        trunk = self.model.visual.trunk
        with self._shortcuts:
            return trunk.forward_features(self.pixels(images))[:, trunk.num_prefix_tokens :]

    @torch.no_grad()
    def embed_regions(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """Embed parts of images without another pass, by letting SigLIP's pooling attend to those parts alone.

        tokens: [..., N, D]; weights: [..., R, N]; returns unit vectors, float [..., R, D].
        """
        visual = self.model.visual
        pooling = visual.trunk.attn_pool
        heads = (pooling.num_heads, pooling.head_dim)
        query = pooling.q_norm(pooling.q(pooling.latent).view(heads)).float()
        keys, values = pooling.kv(tokens).unflatten(-1, (2, *heads)).unbind(-3)
        attention = ((pooling.k_norm(keys) * query).sum(-1) * pooling.scale).softmax(-2)  # [..., N, heads]
        weights = weights + 1e-6
        summed = (weights @ (attention[..., None] * values).flatten(-2)).unflatten(-1, heads)
        pooled = pooling.proj((summed / (weights @ attention)[..., None]).flatten(-2).to(tokens.dtype))
        pooled = pooled + pooling.mlp(pooling.norm(pooled))
        return F.normalize(visual.head(visual.trunk.head(visual.trunk.fc_norm(pooled))).float(), dim=-1)


def encode_tokens(model: Any, tokens: Tensor) -> Tensor:
    """Encode texts without their padding, which CLIP ignores because it reads left to right to the end mark."""
    if getattr(model, "attn_mask", None) is None or model.text_pool_type != "argmax":
        return model.encode_text(tokens)
    length = int(tokens.argmax(1).max()) + 1
    mask = model.attn_mask[:length, :length]
    shorter = {"positional_embedding": model.positional_embedding[:length], "attn_mask": mask}
    return torch.func.functional_call(model, shorter, kwargs={"text": tokens[:, :length]})[1]


def _without_weights(name: str) -> Any:
    """The model with parameters that have no storage. Random ones would take seconds, and double the peak of memory."""
    import open_clip

    def without_storage(owner: nn.Module, attribute: str, value: Tensor) -> Any:
        return nn.Parameter(value.to("meta"), requires_grad=False)

    buffers = []  # such as CLIP's causal mask, which no checkpoint holds
    with (
        hooks.register_module_parameter_registration_hook(without_storage),
        hooks.register_module_buffer_registration_hook(lambda *registered: buffers.append(registered)),
    ):
        logging.disable(logging.WARNING)  # it would say that the model is random
        try:
            model = open_clip.create_model(name, load_weights=False, pretrained_text=False, device="meta")
        finally:
            logging.disable(logging.NOTSET)
    for owner, attribute, value in buffers:
        setattr(owner, attribute, value)
    return model.eval()
