"""The report's part on original labels that no region supports."""

from functools import partial
from typing import Any

from labelmill.storage import files
from labelmill.tasks.deciding import Labelled
from labelmill.tasks.report.pictures import draw_card
from labelmill.tasks.report.tally import Best

_SUSPECT = 0.5


class SuspectGallery:
    template = "suspects.html"

    def __init__(self) -> None:
        self._worst, self._count = Best(), 0

    def add(self, kept: list[Labelled]) -> None:
        for one in kept:
            if (suspicion := one.record["suspicion"]) >= _SUSPECT:
                likelier = one.record["likelier_label"]
                told = f"Suspicion {suspicion:.2f}." + (f" Likelier: {likelier}." if likelier else "")
                self._worst.offer(suspicion, one._replace(record=one.record | {"captions": [told]}), likelier)
                self._count += 1

    def values(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "cards": list(filter(None, files.ahead(partial(draw_card, 0.5), self._worst.best(), 2))),
        }
