"""A relabelled dataset's labeler, which ranks the classes of a box as it is drawn."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from labelmill.pages.offers import Offer
from labelmill.storage import images
from labelmill.storage.dataset.reader import Dataset

if TYPE_CHECKING:
    from torch import Tensor

    from labelmill.tasks.relabel.tools.region_classifier import RegionClassifier

_RANKED = 8


class Ranker:
    """The model loads and runs on one thread of its own, so the page does not wait for it."""

    def __init__(self, dataset: Dataset) -> None:
        self._thread, self._cells = ThreadPoolExecutor(1), lru_cache(32)(self._encode)
        self._classifier = self._thread.submit(_load, dataset)
        self._expected: Offer | None = None

    def expect(self, offer: Offer) -> None:
        self._expected = offer
        self._thread.submit(lambda: self._expected is offer and self._cells(offer))

    def rank(self, offer: Offer, box: Sequence[float]) -> list[dict[str, Any]]:
        return self._thread.submit(self._rank, offer, box).result()

    def _encode(self, offer: Offer) -> Tensor:
        classifier = self._classifier.result()
        picture = images.decode_for(offer.locate().data, classifier.side).picture
        return classifier.cells([classifier.prepare(picture)])[0]

    def _rank(self, offer: Offer, box: Sequence[float]) -> list[dict[str, Any]]:
        classifier, size = self._classifier.result(), offer.facts.size
        fractions = [min(1, max(0, edge / side)) for edge, side in zip(box, size * 2)]
        best = (
            classifier.judge_box(self._cells(offer), fractions, offer.id)
            .exp()
            .topk(min(_RANKED, len(classifier.names)))
        )
        return [
            {"name": classifier.names[index], "score": score} for score, index in zip(*(one.tolist() for one in best))
        ]


def _load(dataset: Dataset) -> RegionClassifier:
    from labelmill.tasks.relabel.tools.region_classifier import RegionClassifier

    return RegionClassifier(dataset)
