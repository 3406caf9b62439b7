"""What one training step of RAM computes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.ram.network import Ram
from labelmill.models.train.group import mean_over_workers
from labelmill.models.train.learner import Objective

_NEGATIVE_FOCUS, _CLIP = 7, 0.05


class TaggerBatch(NamedTuple):
    seen: Tensor  # uint8 pixels [B, H, W, 3], or the scorer's views [B, V, D]
    targets: Tensor  # bool [B, C]
    tags: Tensor | None = None  # word pieces [B, L] of the drawn caption's tags
    captions: Tensor | None = None


def asymmetric_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The asymmetric loss per tag (Ridnik et al., 2021). An easy negative, such as a missed tag, costs nothing."""
    logits = logits.float()
    margin = (logits.sigmoid() - _CLIP).clamp(min=0)
    return -torch.where(targets, F.logsigmoid(logits), margin.detach() ** _NEGATIVE_FOCUS * torch.log1p(-margin))


class Tagging(Objective):
    queries: Tensor

    def __init__(
        self, model: Ram, queries: Tensor, teacher: Callable[[Tensor], Tensor] | None, prompt: int = 0
    ) -> None:
        """`teacher` gives CLIP's embedding of pixels. `prompt` is the length of a caption's fixed start."""
        super().__init__()
        self.model, self._teacher, self._prompt = model, teacher, prompt
        self.register_buffer("queries", queries)

    def forward(self, batch: TaggerBatch) -> dict[str, Tensor]:
        model = self.model
        tokens = model.tokens(batch.seen)
        logits = model.decoder(tokens, self.queries) + model.prior(batch.seen, self.queries)
        summed = asymmetric_loss(logits, batch.targets).sum()
        tagging = summed / mean_over_workers(batch.targets.sum().float()).clamp(min=1)
        losses = {"tag": tagging}
        if model.captioner is not None and batch.tags is not None and batch.captions is not None:
            caption = model.captioner.loss(tokens, batch.tags, batch.captions, self._prompt, model.decoder.layers)
            scaled = (caption / summed.clamp(min=1e-6)).detach() * summed
            losses = {"caption": caption, "scaled tag": scaled, "_tag": tagging}
        if self._teacher:
            losses["distillation"] = F.l1_loss(tokens[:, 0].float(), self._teacher(batch.seen).float())
        return losses
