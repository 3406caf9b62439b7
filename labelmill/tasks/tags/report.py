"""The report's part on tags: how many each step added or removed."""

from collections import Counter

from labelmill.storage.dataset.records import UNDER_THRESHOLD, LabelledSample


class TagSteps:
    template = "tags/report.html"

    def __init__(self) -> None:
        self._added: Counter[str] = Counter()  # by source
        self._removed: Counter[str] = Counter()  # by reason

    def add(self, kept: list[LabelledSample]) -> None:
        for one in kept:
            self._added.update(label["source"] for label in one.record["labels"])
            named = {index for some in one.record["caption_tags"][: len(one.sample.captions or ())] for index in some}
            for tag in (tag for tag in one.dropped if tag["reason"] != UNDER_THRESHOLD):
                self._added["caption" if tag["index"] in named else "generated"] += 1
                self._removed[tag["reason"]] += 1

    def values(self) -> dict[str, object]:
        steps = [("Parsed from the captions", self._added["caption"]), ("With those generated", self._added.total())]
        for reason, count in sorted(self._removed.items()):
            steps.append((f"Without those removed because {reason}", steps[-1][1] - count))
        return {"steps": steps}
