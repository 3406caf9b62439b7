"""Weigh what the models say about each mask into calibrated scores, and give every mask one class."""

from typing import NamedTuple

import torch
from torch import Tensor

from labelmill.models.shared.calibration import Logistic

NO_EVIDENCE = -12.0  # the log-odds, or the log-probability, of a class that a model did not shortlist

_CANDIDATES = 8
_WRONG_FRACTION = 0.1
_WORTH_A_MASK, _WORTH_THE_ONLY_MASK = 0.05, 0.3
_PLAUSIBLE = 10.0  # how far, in log-odds, the original label may trail a mask's best class and still be on that mask


class Evidence(NamedTuple):
    """Per mask and class, [R, C] each. All but the last are log-odds."""

    on_mask: Tensor  # of the teacher and the labeler together
    on_image: Tensor
    scorer_on_mask: Tensor
    scorer_on_part: Tensor
    unlikeness: Tensor  # how much less the mask resembles the class than its own masks do; 0 or negative


def log_odds(log_probabilities: Tensor) -> Tensor:
    return (log_probabilities - torch.log1p(-log_probabilities.exp().clamp(max=0.9999))).clamp(min=NO_EVIDENCE)


def blend(teacher: Tensor, labeler: Tensor, known: Tensor, trust: float) -> Tensor:
    """A weighted geometric mean of two log-probabilities [R, C], among the classes that the labeler knows.

    The labeler has to answer with one of those, so the teacher alone says how likely they are together.
    """
    mixed = ((1 - trust) * teacher + trust * labeler)[:, known].log_softmax(1)
    blended = teacher.clone()
    blended[:, known] = mixed + teacher[:, known].logsumexp(1, keepdim=True).clamp(max=0)
    return blended


def calibrated(evidence: Evidence, weights: Logistic) -> Tensor:
    """The probability that each class is in the image, going by each mask: [R, C]."""
    terms = [weights[name] * field for name, field in evidence._asdict().items()]
    return torch.stack(terms).sum(0).add(weights["bias"]).sigmoid()


def suspicion(presence: Tensor, whole: Tensor, original: int) -> float:
    """The probability that the original label is wrong, if a tenth are, and those at random.

    presence: [C], each class's best score on a mask; whole: [C], log-probabilities for the whole image.
    """
    right = (presence.clamp(min=1e-9).log() + 0.5 * whole).softmax(0)[original]
    return (_WRONG_FRACTION / (_WRONG_FRACTION + (1 - _WRONG_FRACTION) * len(presence) * right)).item()


def name_masks(scores: Tensor, evidence: Evidence, original: int) -> list[int]:
    """One class per mask. The likeliest classes choose first, each its own mask, so one object cannot take them all.

    scores: [R, C]. A mask that is left over gets the class that it looks most like.
    """
    looks = evidence.on_mask + evidence.scorer_on_mask
    names: list[int] = looks.argmax(1).tolist()
    free = list(range(len(names)))
    if len(free) > 1:
        own = int(looks[:, original].argmax())
        if looks[own, original] >= looks[own].max() - _PLAUSIBLE:
            names[own] = original
            free.remove(own)
    needed = _WORTH_A_MASK if len(names) > 1 else _WORTH_THE_ONLY_MASK
    likeliest = scores.amax(0).topk(min(_CANDIDATES, scores.shape[1])).indices.tolist() if names else []
    for candidate in likeliest:
        column = scores[:, candidate].tolist()
        best = max(free, key=column.__getitem__, default=None)
        if best is not None and candidate != original and column[best] >= needed:
            names[best] = candidate
            free.remove(best)
    return names
