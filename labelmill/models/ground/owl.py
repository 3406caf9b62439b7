"""OWL-ViT and OWLv2 (Minderer et al., 2022 and 2023). The image and the phrases are encoded apart."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.ground.grounder import NO_PHRASE, Boxes, confident_pairs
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
        scale = self.side / max(image.size)
        size = [max(1, round(side * scale)) for side in image.size] if self._pads else [self.side] * 2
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
