"""A run's fit to its examples, made in this process, for a person who is adding examples one by one."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labelmill.models.objects import trust
from labelmill.models.objects.naming import THRESHOLD
from labelmill.models.objects.population import Crowd
from labelmill.settings.ground import NMS_IOU
from labelmill.storage.dataset.index import Quality
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.quality import quality_of
from labelmill.tasks.ground.objects.scoring import Fit, Scored, Scoring
from labelmill.tasks.ground.objects.teach import taught_by
from labelmill.tasks.ground.objects.thresholds import choose_thresholds

if TYPE_CHECKING:
    from labelmill.models.objects.encoder import Encoding
    from labelmill.models.objects.finder import Finder
    from labelmill.models.objects.head import Head


class LiveFit(NamedTuple):
    scoring: Scoring
    thresholds: np.ndarray  # [classes]
    head: Head | None = None
    quality: Quality | None = None

    @classmethod
    def without_examples(cls, scoring: Scoring, classes: Sequence[ListedClass]) -> LiveFit:
        return cls(scoring, np.array([THRESHOLD if one.threshold is None else one.threshold for one in classes]))

    def renewed(
        self,
        finder: Finder,
        classes: Sequence[ListedClass],
        encodings: Sequence[Encoding],
        examples: Sequence[LabelledImage],
    ) -> Iterator[LiveFit]:
        """First the new head with this fit's trust in it, which is quick; then the cross-validated fit, as a run's."""
        names, shown = self.scoring.naming, sum(one.objects.counts(len(classes)) * one.known for one in examples)
        if not np.any(shown):
            yield self.without_examples(Scoring(names, None), classes)
            return
        taught = taught_by(encodings, examples)
        if trusted := self.scoring.trust:
            yield self._replace(scoring=Scoring(names, trusted._replace(shown=np.asarray(shown))), head=taught.head)
        fit = Fit.to_examples(names, examples, list(map(finder, encodings, taught.held_out())))
        choice = choose_thresholds(fit, classes, examples, None, None, trust.NMS_IOU)
        yield LiveFit(fit.scoring, choice.thresholds, taught.head, quality_of(choice.held_out, classes, examples, True))

    def boxes(self, crowd: Crowd) -> list[Scored]:
        """For each image, those that a run would keep, and the decoys'."""
        distinct = (one.distinct(trust.NMS_IOU if self.scoring.trust else NMS_IOU) for one in self.scoring(crowd))
        return [one.take(one.scores >= self.thresholds[one.classes]) for one in distinct]
