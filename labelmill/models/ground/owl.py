"""OWL-ViT and OWLv2 (Minderer et al., 2022 and 2023). The image and the phrases are encoded apart."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

from labelmill.models.ground.grounder import NO_PHRASE, Boxes, Proposals, confident_pairs
from labelmill.models.shared.device import Placement, padded, to_batch, upload
from labelmill.models.shared.pretrained import load_transformer
from labelmill.models.shared.texts import TextMemo

_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
PROMPT = "a photo of a {}"


class OwlGrounder:
    def __init__(self, folder: str, placement: Placement) -> None:
        from transformers import AutoModelForZeroShotObjectDetection, AutoTokenizer

        self.model = load_transformer(AutoModelForZeroShotObjectDetection, folder, placement.device, torch.float32)
        self._towers = getattr(self.model, self.model.config.model_type)
        # The heads stay in float32: bfloat16 would put box edges on a grid of several pixels.
        self._towers.to(placement.dtype)
        self.model.layer_norm.to(placement.dtype)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self.side: int = self.model.config.vision_config.image_size
        self._pads = self.model.config.model_type == "owlv2"
        self._queries, self._shortcuts = TextMemo(self._encode), placement.shortcuts()

    def resize(self, image: Image.Image) -> np.ndarray:
        """OWL-ViT stretches the image to a square. OWLv2 keeps its shape, and it is padded later."""
        return self._resize(image, keep_shape=self._pads)

    def _resize(self, image: Image.Image, keep_shape: bool) -> np.ndarray:
        scale = self.side / max(image.size)
        size = [max(1, round(side * scale)) for side in image.size] if keep_shape else [self.side] * 2
        return np.array(image.resize((size[0], size[1]), Image.Resampling.BICUBIC, reducing_gap=3))

    def _encode(self, phrases: Sequence[str]) -> Tensor:
        limit = self.model.config.text_config.max_position_embeddings
        prompts = [PROMPT.format(phrase) for phrase in phrases]
        # A long phrase loses its start, because its last word says what it is.
        self._tokenizer.truncation_side = "left"
        tokens = self._tokenizer(prompts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        return self._towers.get_text_features(**tokens.to(self.model.device)).pooler_output.float()

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        model, side, device, counts = self.model, self.side, self.model.device, list(map(len, phrases))
        squares = [F.pad(upload(one, device), (0, 0, 0, side - one.shape[1], 0, side - len(one))) for one in images]
        with self._shortcuts:
            grid = model.image_embedder(to_batch(torch.stack(squares), _MEAN, _STD, model.layer_norm.weight))[0]
        patches = grid.flatten(1, 2).float()
        queries = padded(self._queries([phrase for some in phrases for phrase in some]).split(counts), device)
        confidences = model.class_predictor(patches, queries)[0].sigmoid().where(queries.any(2)[:, None], NO_PHRASE)

        # Few patches show any phrase, so only those get a box.
        shown = (confidences.amax(2) >= floor).nonzero(as_tuple=True)
        boxes = (model.box_head(patches[shown]) + model.box_bias[shown[1]]).sigmoid()
        stretch = upload([[side / one.shape[1], side / len(one)] * 2 for one in images], device)[:, None]
        centred = patches.new_zeros(*patches.shape[:2], 4).index_put_(shown, boxes) * stretch
        return confident_pairs(centred, confidences, floor)


class OwlProposer(OwlGrounder):
    """Gives the box of every patch. An image keeps its shape, and OWL-ViT is spared the patches of padding."""

    def resize(self, image: Image.Image) -> np.ndarray:
        return self._resize(image, keep_shape=True)

    @torch.no_grad()
    def propose(self, images: Sequence[np.ndarray], prompts: Sequence[str]) -> list[Proposals]:
        patch, queries = self.model.config.vision_config.patch_size, self._queries(prompts)[None]
        by_grid: dict[tuple[int, int], list[int]] = {}
        for number, image in enumerate(images):
            by_grid.setdefault((-(-len(image) // patch), -(-image.shape[1] // patch)), []).append(number)
        found = {}
        for grid, numbers in by_grid.items():
            tokens, centred = self._patches([images[number] for number in numbers], *grid)
            logits = self.model.class_predictor(tokens, queries)[0]
            for number, *own in zip(numbers, box_convert(centred, "cxcywh", "xyxy"), logits, tokens):
                stretch = upload([self.side / side for side in images[number].shape[1::-1]] * 2, tokens.device)
                found[number] = Proposals((own[0] * stretch).clamp(0, 1), *own[1:])
        return [found[number] for number in range(len(images))]

    def _patches(self, images: list[np.ndarray], rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """The tokens [B, N, D] and the centred boxes [B, N, 4] of the patches that these images reach into."""
        model, tower, patch = self.model, self._towers.vision_model, self.model.config.vision_config.patch_size
        grid = torch.arange((self.side // patch) ** 2, device=model.device).view(self.side // patch, -1)
        seen = grid if self._pads else grid[:rows, :columns]  # OWLv2 was always trained with its padding
        height, width = (patch * side for side in seen.shape)
        filled = [
            F.pad(upload(one, model.device), (0, 0, 0, width - one.shape[1], 0, height - len(one))) for one in images
        ]
        pixels = to_batch(torch.stack(filled), _MEAN, _STD, model.layer_norm.weight)
        inputs = tower.embeddings.patch_embedding(pixels).flatten(2).mT
        inputs = torch.cat([tower.embeddings.class_embedding.expand(len(images), 1, -1), inputs], 1)
        inputs = inputs + tower.embeddings.position_embedding(F.pad(seen.flatten() + 1, (1, 0)))
        with self._shortcuts:
            outputs = tower.post_layernorm(tower.encoder(inputs_embeds=tower.pre_layernorm(inputs))[0])
        tokens = model.layer_norm(outputs[:, 1:] * outputs[:, :1]).unflatten(1, seen.shape)
        tokens = tokens[:, :rows, :columns].flatten(1, 2).float()
        return tokens, (model.box_head(tokens) + model.box_bias[grid[:rows, :columns].flatten()]).sigmoid()
