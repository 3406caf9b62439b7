"""Grounding DINO (Liu et al., 2023) and MM Grounding DINO, which score each box against every token of a prompt."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from labelmill.models.ground.grounder import NO_PHRASE, Boxes, confident_pairs
from labelmill.models.shared.device import Placement, to_batch, upload
from labelmill.models.shared.pretrained import load_transformer


class Prompt(NamedTuple):
    tokens: list[int]
    spans: list[tuple[int, int]]  # each phrase's tokens
    first: int  # the number of its first phrase among the image's


class DinoGrounder:
    def __init__(self, folder: str, placement: Placement) -> None:
        from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

        # Deformable attention samples at float32 positions, so the weights stay so and autocast lowers the rest.
        self.model = load_transformer(AutoModelForZeroShotObjectDetection, folder, placement.device, torch.float32)
        self._placement = placement
        # The fusion layers take the whole batch's maximum off their logits, so bfloat16 would round by the batch.
        for layer in self.model.model.encoder.layers:
            layer.fusion_layer.attn.forward = _in_float32(layer.fusion_layer.attn.forward, placement.device)
        processor = AutoProcessor.from_pretrained(folder)
        self._tokenizer, self._images = processor.tokenizer, processor.image_processor
        self.side: int = self._images.size["shortest_edge"]

    def resize(self, image: Image.Image) -> np.ndarray:
        limits = self._images.size
        scale = min(limits["shortest_edge"] / min(image.size), limits["longest_edge"] / max(image.size))
        # A thin strip is widened, or it would have fewer positions than the model has queries.
        width, height = (max(limits["shortest_edge"] // 4, round(side * scale)) for side in image.size)
        return np.array(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3))

    def prompts(self, phrases: Sequence[str]) -> Iterator[Prompt]:
        """As many prompts of the form "a. b. c." as it takes to stay within the model's limit."""
        tokenizer, limit = self._tokenizer, self.model.config.max_text_len
        # "." and "?" would cut a phrase in two for the model's attention.
        cleaned = [re.sub(r"[.?]", " ", phrase.lower()) for phrase in phrases]
        period = tokenizer.convert_tokens_to_ids(".")
        prompt = Prompt([tokenizer.cls_token_id], [], 0)
        tokenised = tokenizer(cleaned, add_special_tokens=False, split_special_tokens=True).input_ids
        for number, words in enumerate(tokenised):
            words = words[3 - limit :] or [tokenizer.unk_token_id]
            if len(prompt.tokens) + len(words) + 2 > limit:
                yield prompt._replace(tokens=[*prompt.tokens, tokenizer.sep_token_id])
                prompt = Prompt([tokenizer.cls_token_id], [], number)
            prompt.spans.append((len(prompt.tokens), len(prompt.tokens) + len(words)))
            prompt.tokens.extend([*words, period])
        yield prompt._replace(tokens=[*prompt.tokens, tokenizer.sep_token_id])

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        """Find boxes. Only images of one shape share a pass, because padding would change their boxes."""
        by_shape: dict[tuple[int, ...], list[tuple[int, Prompt]]] = {}
        for number, (image, some) in enumerate(zip(images, phrases)):
            by_shape.setdefault(image.shape, []).extend((number, prompt) for prompt in self.prompts(some))
        size, found, device = len(images), [], self._placement.device
        for pairs in (same[start : start + size] for same in by_shape.values() for start in range(0, len(same), size)):
            numbers, prompts = zip(*pairs)
            centred, tokens = self._forward([images[number] for number in numbers], [one.tokens for one in prompts])
            boxes = confident_pairs(centred, _best_token_of_each_phrase(tokens, prompts), floor)
            owners, firsts = upload([numbers, [one.first for one in prompts]], device)[:, boxes.images]
            found.append(boxes._replace(phrases=boxes.phrases + firsts, images=owners))
        return Boxes(*map(torch.cat, zip(*found)))

    def _forward(self, images: list[np.ndarray], prompts: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Boxes [B, Q, 4], and each one's confidence for every token [B, Q, T]."""
        like = next(self.model.parameters())
        pixels = to_batch(images, self._images.image_mean, self._images.image_std, like)
        text = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(like.device)
        with self._placement.autocast():
            output = self.model(pixel_values=pixels, **text)
        return output.pred_boxes, output.logits.float().sigmoid()


def _best_token_of_each_phrase(tokens: Tensor, prompts: Sequence[Prompt]) -> Tensor:
    """[B, Q, T] to [B, Q, P]. The authors' threshold of 0.35 is for a box's best token."""
    most = max(len(prompt.spans) for prompt in prompts)
    owners = np.full((len(prompts), 1, tokens.shape[2]), most)  # a spare column takes the other tokens
    for own, prompt in zip(owners, prompts):
        for phrase, (first, last) in enumerate(prompt.spans):
            own[:, first:last] = phrase
    best = tokens.new_full((*tokens.shape[:2], most + 1), NO_PHRASE)
    return best.scatter_reduce(2, upload(owners, tokens.device).expand_as(tokens), tokens, "amax")[..., :most]


def _in_float32(forward: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    def exact(*arguments: Any, **options: Any) -> Any:
        inputs = (arguments, options)
        arguments, options = tree_map_only(Tensor, lambda one: one.float() if one.is_floating_point() else one, inputs)
        with torch.autocast(device.type, enabled=False):
            return forward(*arguments, **options)

    return exact
