"""Zero-shot evidence for each class on each mask, from one pass of an image-text model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from labelmill.models.relabel.evidence import log_odds
from labelmill.models.shared.pooling import cell_weights, windows, with_whole_image
from labelmill.models.shared.scorer import SAME_MEANING, Scorer
from labelmill.models.shared.word_lists import backgrounds

_PROMPT = "a photo with a {} in it."
_TOUCHING = 0.25


class RegionScorer:
    def __init__(self, scorer: Scorer, classes: Sequence[str]) -> None:
        self._scorer, self._classes = scorer, len(classes)
        # Without rivals such as "grass" and "wall", a mask of the background would have to be one of the classes.
        named = scorer.embed_vocabulary([_PROMPT.format(name) for name in classes])
        rivals = scorer.embed_vocabulary([_PROMPT.format(name) for name in backgrounds()])
        self._texts = torch.cat([named, rivals[(rivals @ named.T).amax(1) < SAME_MEANING]]) * scorer.scale

    def __call__(self, tokens: Tensor, coverages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's logit on the whole image [B, C], and log-odds on each mask and on its best part [B, R, C].

        A mask often joins several objects, such as a rider and a bicycle. Its parts are the windows that touch it.
        """
        side, count = int(tokens.shape[1] ** 0.5), coverages.shape[1]
        masks, squares = cell_weights(with_whole_image(coverages), side, side), windows(side, tokens.device)
        embedded = self._scorer.embed_regions(tokens, torch.cat([masks, squares.expand(len(masks), -1, -1)], 1))
        logits = embedded @ self._texts.T
        odds = log_odds(logits.log_softmax(2))[..., : self._classes]
        _, on_masks, on_windows = odds.split([1, count, len(squares)], 1)
        smaller = torch.minimum(masks[:, 1:].sum(2, keepdim=True), squares.sum(1))
        touching = masks[:, 1:] @ squares.T >= _TOUCHING * smaller
        on_parts = torch.where(touching[..., None], on_windows[:, None], -torch.inf).amax(2)
        return logits[:, 0, : self._classes], on_masks, torch.maximum(on_masks, on_parts)
