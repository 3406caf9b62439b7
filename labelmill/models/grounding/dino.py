"""Grounding DINO (Liu et al., 2023) and MM Grounding DINO, which score each box against every token of a prompt."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelmill.models.device import Placement, to_batch, upload
from labelmill.models.grounding.grounder import NO_PHRASE, Boxes, confident_pairs
from labelmill.models.pretrained import load_transformer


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
        for number, words in enumerate(
            tokenizer(cleaned, add_special_tokens=False, split_special_tokens=True).input_ids
        ):
            words = words[3 - limit :] or [tokenizer.unk_token_id]
            if len(prompt.tokens) + len(words) + 2 > limit:
                yield prompt._replace(tokens=[*prompt.tokens, tokenizer.sep_token_id])
                prompt = Prompt([tokenizer.cls_token_id], [], number)
            prompt.spans.append((len(prompt.tokens), len(prompt.tokens) + len(words)))
            prompt.tokens.extend([*words, period])
        yield prompt._replace(tokens=[*prompt.tokens, tokenizer.sep_token_id])

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray], phrases: Sequence[Sequence[str]], floor: float) -> Boxes:
        pairs = [(number, prompt) for number, some in enumerate(phrases) for prompt in self.prompts(some)]
        found, device = [], self._placement.device
        for start in range(0, len(pairs), len(images)):
            numbers, prompts = zip(*pairs[start : start + len(images)])
            centred, tokens = self._forward([images[number] for number in numbers], [one.tokens for one in prompts])
            shares = upload(_token_shares(prompts, tokens.shape[2]), device)
            boxes = confident_pairs(centred, (tokens @ shares).where(shares.any(1, keepdim=True), NO_PHRASE), floor)
            owners, firsts = upload([numbers, [one.first for one in prompts]], device)[:, boxes.images]
            found.append(boxes._replace(phrases=boxes.phrases + firsts, images=owners))
        return Boxes(*map(torch.cat, zip(*found)))

    def _forward(self, images: list[np.ndarray], prompts: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Boxes [B, Q, 4], and each one's confidence for every token [B, Q, T]."""
        like = next(self.model.parameters())
        height, width = np.max([image.shape[:2] for image in images], axis=0)
        pixels = like.new_zeros(len(images), 3, height, width)
        inside = like.new_zeros((len(images), height, width), dtype=torch.long)
        for number, image in enumerate(images):
            rows, columns, _ = image.shape
            pixels[number, :, :rows, :columns] = to_batch(
                [image], self._images.image_mean, self._images.image_std, like
            )[0]
            inside[number, :rows, :columns] = 1
        text = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(like.device)
        with self._placement.autocast():
            output = self.model(pixel_values=pixels, pixel_mask=inside, **text)
        return output.pred_boxes, output.logits.float().sigmoid()


def _token_shares(prompts: Sequence[Prompt], length: int) -> np.ndarray:
    """Per prompt, the matrix [tokens, phrases] that averages over each phrase's own tokens."""
    shares = np.zeros((len(prompts), length, max(len(prompt.spans) for prompt in prompts)), np.float32)
    for own, prompt in zip(shares, prompts):
        for phrase, (first, last) in enumerate(prompt.spans):
            own[first:last, phrase] = 1 / (last - first)
    return shares
