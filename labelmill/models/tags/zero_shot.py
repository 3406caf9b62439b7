"""Tagging with an image-text model alone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.scorer import SAME_MEANING, Scorer
from labelmill.models.shared.word_lists import everyday_objects, phrase_bank
from labelmill.models.tags.prompts import label_queries

_RIVALS, _MOST_LEAD = 16, 6


def typical_query(scorer: Scorer, templates: int = 1) -> Tensor:
    """The mean vector of unrelated phrases. Subtracting it evens out pictures that are near every text."""
    return label_queries(scorer, phrase_bank(), templates).mean(0)


class TagScorer:
    """Gives each tag's log-odds from the scorer alone. They do not depend on which other tags there are."""

    def __init__(self, scorer: Scorer, names: Sequence[str], calibration: Logistic) -> None:
        self._slope, self._lead, self._bias = (calibration[name] for name in ("logit", "lead", "bias"))
        queries, typical = label_queries(scorer, names, 1), typical_query(scorer)
        everyday = [one[0] for one in everyday_objects()]
        rivals = torch.cat([label_queries(scorer, some, 1) for some in (phrase_bank(), everyday)])
        self._same = rivals @ queries.T > SAME_MEANING
        self._tags, self._rivals = ((vectors - typical) * scorer.scale for vectors in (queries, rivals))

    def region_odds(self, embedded: Tensor, tags: Tensor) -> Tensor:
        """The log-odds [...] of one tag [...] for each unit vector [..., D]."""
        return self._slope * (embedded * self._tags[tags]).sum(-1) + self._bias

    def odds(self, views: Tensor) -> Tensor:
        """[B, V, D] to [B, C]. A tag is as likely as its best view makes it, and likelier if it is the main subject."""
        best, rivals = (views[:, 0] @ self._rivals.T).topk(_RIVALS)
        lead = views[:, 0] @ self._tags.T - best[..., None].masked_fill(self._same[rivals], -torch.inf).amax(1)
        return self._slope * (views @ self._tags.T).amax(1) + self._bias + self._lead * lead.clamp(0, _MOST_LEAD)
