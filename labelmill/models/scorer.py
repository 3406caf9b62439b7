"""An open_clip image-text model."""

import hashlib
import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.device import to_batch
from labelmill.models.weights import Weights, machine_cache

_TEXT_BATCH = 32


class Scorer:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        import open_clip

        logging.getLogger("open_clip").setLevel(logging.ERROR)
        self._weights, self._name = weights, f"local-dir:{weights.folder()}"
        model = open_clip.create_model(self._name).eval()
        self.scale = model.logit_scale.exp().item()
        self.model = model.to(device, dtype)
        self._like = next(self.model.visual.parameters())
        self._preprocess = model.visual.preprocess_cfg
        self.size = int(np.max(self._preprocess["size"]))

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors, float [T, D]."""
        import open_clip

        if not hasattr(self, "_tokenize"):
            self._tokenize = open_clip.get_tokenizer(self._name)
        tokens = self._tokenize(list(texts)).to(self._like.device)
        return F.normalize(torch.cat([self.model.encode_text(part) for part in tokens.split(_TEXT_BATCH)]).float())

    def embed_vocabulary(self, texts: Sequence[str]) -> Tensor:
        """`embed_texts`, kept on this machine: a thousand class names take a CPU about a minute."""
        name = hashlib.sha256(ascii((self._weights.revision, self._like.dtype, list(texts))).encode()).hexdigest()
        folder = machine_cache() / "texts"
        with suppress(OSError, SafetensorError):
            return load_file(folder / name)["texts"].to(self._like.device)
        embedded = self.embed_texts(texts)
        with suppress(OSError, SafetensorError):
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / uuid.uuid4().hex
            save_file({"texts": embedded}, draft)
            draft.replace(folder / name)
        return embedded

    def pixels(self, images: Sequence[np.ndarray]) -> Tensor:
        return to_batch(images, self._preprocess["mean"], self._preprocess["std"], self._like)

    @torch.no_grad()
    def patch_tokens(self, images: Sequence[np.ndarray]) -> Tensor:
        return self.model.visual.trunk.forward_features(self.pixels(images))

    @torch.no_grad()
    def embed_regions(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """Embed parts of an image without another pass, by letting SigLIP's pooling attend to those parts alone.

        tokens: [N, D] of one image; weights: [R, N]; returns unit vectors, float [R, D].
        """
        visual = self.model.visual
        pooling = visual.trunk.attn_pool
        heads = (pooling.num_heads, pooling.head_dim)
        query = pooling.q_norm(pooling.q(pooling.latent).view(heads)).float()
        keys, values = pooling.kv(tokens).view(len(tokens), 2, *heads).unbind(1)
        affinity = torch.einsum("hd,nhd->hn", query, pooling.k_norm(keys).float()) * pooling.scale
        attention = (affinity + (weights[:, None] + 1e-6).log()).softmax(2)
        pooled = pooling.proj(torch.einsum("rhn,nhd->rhd", attention, values.float()).flatten(1).to(tokens.dtype))
        pooled = pooled + pooling.mlp(pooling.norm(pooled))
        return F.normalize(visual.head(visual.trunk.head(visual.trunk.fc_norm(pooled))).float())
