"""Tagging with an image-text model alone."""

from collections.abc import Sequence

from torch import Tensor

from labelmill.models.grounding.box_scorer import phrase_bank
from labelmill.models.ram.prompts import label_queries
from labelmill.models.scorer import Scorer

_SLOPE, _BIAS = 0.6, -6.4  # a logistic model of "the tag is in the image"; docs/tags.md says how it was fitted


def typical_query(scorer: Scorer, templates: int = 1) -> Tensor:
    """Some pictures are near every text and some near none. Measuring from this vector takes that out."""
    return label_queries(scorer, phrase_bank(), templates).mean(0)


class TagScorer:
    def __init__(self, scorer: Scorer, names: Sequence[str]) -> None:
        self._directions = (label_queries(scorer, names, 1) - typical_query(scorer)) * scorer.scale * _SLOPE

    def region_odds(self, embedded: Tensor) -> Tensor:
        """Unit vectors [..., D] to log-odds [..., C]. No tag's depend on the other tags."""
        return embedded @ self._directions.T + _BIAS

    def odds(self, views: Tensor) -> Tensor:
        """[B, V, D] to [B, C]: a tag is as likely as its best view makes it."""
        return self.region_odds(views).amax(1)
