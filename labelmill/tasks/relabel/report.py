"""The report's part on original labels that no region supports."""

from labelmill.storage.dataset.records import LabelledSample
from labelmill.tasks.report.pictures import Exhibit, draw_cards
from labelmill.tasks.review.sampling import Lowest

_SHOWN, _PROBABLY_WRONG = 50, 0.5


class SuspectGallery:
    template = "relabel/report.html"

    def __init__(self) -> None:
        self._likeliest, self._count = Lowest[LabelledSample](_SHOWN), 0

    def add(self, kept: list[LabelledSample]) -> None:
        for one in kept:
            self._likeliest.offer(-one.record["suspicion"], one)
            self._count += one.record["suspicion"] >= _PROBABLY_WRONG

    def values(self) -> dict[str, object]:
        return {"count": self._count, "cards": draw_cards(0.5, list(map(_exhibit, self._likeliest.items())))}


def _exhibit(one: LabelledSample) -> Exhibit:
    likelier = one.record["likelier_label"]
    told = f"Suspicion {one.record['suspicion']:.2f}." + (f" Likelier: {likelier}." if likelier else "")
    return Exhibit(one._replace(record=one.record | {"captions": [told]}), likelier)
