"""The report's part on original labels that no region supports."""

from labelmill.storage.dataset.records import LabelledSample
from labelmill.tasks.report.pictures import draw_cards
from labelmill.tasks.report.tally import TopExhibits

_SUSPECT = 0.5


class SuspectGallery:
    template = "relabel/report.html"

    def __init__(self) -> None:
        self._worst, self._count = TopExhibits(), 0

    def add(self, kept: list[LabelledSample]) -> None:
        for one in kept:
            if (suspicion := one.record["suspicion"]) >= _SUSPECT:
                likelier = one.record["likelier_label"]
                told = f"Suspicion {suspicion:.2f}." + (f" Likelier: {likelier}." if likelier else "")
                self._worst.offer(suspicion, one._replace(record=one.record | {"captions": [told]}), likelier)
                self._count += 1

    def values(self) -> dict[str, object]:
        return {"count": self._count, "cards": draw_cards(0.5, self._worst.best())}
