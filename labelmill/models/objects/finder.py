"""An image's candidates: those that the classes' names find, and those that the examples' head finds."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from labelmill.models.ground.box_scorer import PROMPT, embed_bank
from labelmill.models.objects.candidates import APPEARANCE, CUES, Candidates
from labelmill.models.objects.encoder import Encoding
from labelmill.models.objects.regions import RegionFeatures, sides
from labelmill.models.objects.shortlist import Shortlist, shortlist
from labelmill.models.shared.pooling import box_weights
from labelmill.models.shared.scorer import SAME_MEANING, Scorer

if TYPE_CHECKING:
    from labelmill.models.objects.head import Head

_VOTING_IOU, _TAUGHT_VOTING_IOU = 0.6, 0.4
_BANK_PLACE = 3  # the two best phrases of the bank may well be true of the object too
_LEAST_TAUGHT_LOGIT = -7.0
_INT8_SCALE = 30 * APPEARANCE**0.5  # four standard deviations fit


class Finder:
    def __init__(self, scorer: Scorer, prompts: Sequence[Sequence[str]]) -> None:
        """`prompts` has each class's."""
        self._scorer, self.prompts, self._classes = scorer, list(chain(*prompts)), len(prompts)
        self._owners = torch.tensor([n for n, own in enumerate(prompts) for _ in own], device=scorer.device)
        if scorer.pools_by_attention:
            self._bank = embed_bank(scorer)
            self._texts = scorer.embed_vocabulary([PROMPT.format(prompt) for prompt in self.prompts])
            self._synonyms = self.by_class(self._bank @ self._texts.T).T >= SAME_MEANING

    def by_class(self, values: Tensor) -> Tensor:
        """[N, prompts] -> [N, classes], the best of each class's prompts."""
        empty = values.new_empty(len(values), self._classes)
        return empty.scatter_reduce_(1, self._owners.expand_as(values), values, "amax", include_self=False)

    @torch.no_grad()
    def __call__(self, encoding: Encoding, head: "Head | None" = None) -> Candidates:
        proposals, regions = encoding.proposals, RegionFeatures(encoding.patches)
        if not len(proposals.corners):
            return Candidates.from_bytes(b"")
        by_name = self.by_class(proposals.logits)
        moved, by_head = head(proposals, regions) if head else (None, torch.zeros_like(by_name))
        named = shortlist(proposals.corners, by_name, by_head, _VOTING_IOU)
        found = [self._described(named, False, encoding, regions)]
        if moved is not None:
            taught = self._described(shortlist(moved, by_head, by_name, _TAUGHT_VOTING_IOU), True, encoding, regions)
            found.append(taught.take(taught.named_cues()["logit"] > _LEAST_TAUGHT_LOGIT))
        return Candidates.joined(found)

    def _described(self, boxes: Shortlist, taught: bool, encoding: Encoding, regions: RegionFeatures) -> Candidates:
        inside, size = regions.inside(boxes.corners), sides(boxes.corners).log().mean(1)
        cues = boxes.cues | {"size": size}
        cues["blends_in"] = (inside * regions.around(boxes.corners)).sum(1)
        cues["beats_bank"], cues["beats_classes"] = self._margins(boxes, encoding.scorer_tokens)
        features = torch.cat([F.normalize(encoding.proposals.tokens[boxes.proposals]), inside], 1)
        appearance = F.normalize(features @ _projection(features.shape[1], features.device))
        elsewhere = (boxes.classes[:, None] == boxes.classes).tril(-1) & (box_iou(boxes.corners, boxes.corners) < 0.1)
        likeness = (appearance @ appearance.T).clamp(min=0) ** 2 * (0.3 * cues["trails_image"]).exp()
        cues["resembles_better"] = (elsewhere * likeness).amax(1)
        return Candidates(
            boxes.corners.cpu().numpy(),
            boxes.classes.int().cpu().numpy(),
            np.full(len(size), taught),
            torch.stack([cues[name] for name in CUES], 1).half().cpu().numpy(),
            (appearance * _INT8_SCALE).round().clamp(-127, 127).to(torch.int8).cpu().numpy(),
        )

    def _margins(self, boxes: Shortlist, tokens: Tensor) -> Tensor:
        """The scorer's logit for each box's class, less that for unrelated phrases, and for the other classes."""
        if not self._scorer.pools_by_attention:
            return boxes.corners.new_zeros(2, len(boxes.corners))
        regions = self._scorer.embed_regions(tokens.flatten(0, 1), box_weights(boxes.corners, len(tokens)))
        classes, place = self.by_class(regions @ self._texts.T), boxes.classes[:, None]
        own = classes.gather(1, place)[:, 0]
        bank = (regions @ self._bank.T).masked_fill(self._synonyms[boxes.classes], -1).topk(_BANK_PLACE).values[:, -1]
        margins = torch.stack([own - bank, own - classes.amax(1)]) * self._scorer.scale
        return margins.clamp(-8, 8)


@cache
def _projection(width: int, device: torch.device) -> Tensor:
    """Random directions, which keep the angles between features. numpy's legacy generator never changes."""
    return torch.tensor(np.random.RandomState(0).standard_normal((width, APPEARANCE)), dtype=torch.float32).to(device)
