"""What the report needs to know about the records, gathered in one pass and in bounded memory."""

import hashlib
import heapq
from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple, Protocol

from labelmill.storage.dataset.records import LabelledSample, Record

_EXAMPLES = 12
_MAX_COUNTED = 500_000


class Exhibit(NamedTuple):
    kept: LabelledSample
    focus: str | None = None  # the label that it is an example of


class ReportSection(Protocol):
    """An engine's own part of the report."""

    template: str

    def add(self, kept: list[LabelledSample]) -> None: ...

    def values(self) -> dict[str, object]: ...


class TopExhibits:
    """The few examples of highest rank."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, Exhibit]] = []

    def offer(self, rank: float, kept: LabelledSample, focus: str | None = None) -> None:
        if len(self._heap) < _EXAMPLES:
            heapq.heappush(self._heap, (rank, kept.sample.id, Exhibit(kept, focus)))
        elif rank > self._heap[0][0]:
            heapq.heapreplace(self._heap, (rank, kept.sample.id, Exhibit(kept, focus)))

    def best(self) -> list[Exhibit]:
        return [example for _, _, example in sorted(self._heap, reverse=True)]


class Tally:
    def __init__(self, label_threshold: float, show_drops: bool, section: ReportSection | None) -> None:
        self.label_threshold, self._show_drops, self.section = label_threshold, show_drops, section
        self.drops: dict[str, TopExhibits] = defaultdict(TopExhibits)  # by the reason
        self.per_image: Counter[int] = Counter()
        self.tenths: Counter[int] = Counter()  # of the added labels' scores
        self.original: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.dropped: Counter[str] = Counter()
        self.regions = self.without_region = 0
        self.sample, self.confident, self.doubtful = TopExhibits(), TopExhibits(), TopExhibits()

    def add(self, kept: list[LabelledSample], declined: list[tuple[LabelledSample, str]]) -> None:
        for one in kept:
            self._add_record(one)
            self._add_drops(one, None)
        if self.section:
            self.section.add(kept)
        for one, reason in declined:
            self._add_drops(one, reason)
        for counter in (self.pairs, self.added):
            _forget_the_rarest(counter)

    def _add_drops(self, one: LabelledSample, rejected_for: str | None) -> None:
        by_reason: dict[str, list[Record]] = defaultdict(list)
        for region in one.dropped:
            self.dropped[region["reason"]] += 1
            by_reason[region["reason"]].append(region)
        if not self._show_drops:
            return
        if rejected_for:
            self.drops[f"Images rejected: {rejected_for}"].offer(_shuffled(one), _showing(one, one.dropped[:3]))
            return
        for reason, regions in by_reason.items():
            self.drops[f"Boxes dropped: {reason}"].offer(_shuffled(one, reason), _showing(one, regions[:3]))

    def remove(self, lost: list[LabelledSample]) -> None:
        """Take back the counts of samples that could not be written after all."""
        for one in lost:
            self._count(one, -1)
            self.dropped.subtract(region["reason"] for region in one.dropped)
        for counter in (self.per_image, self.tenths, self.original, self.added, self.pairs, self.dropped):
            counter += Counter()  # drops the counts that are now zero

    def _add_record(self, kept: LabelledSample) -> None:
        self.sample.offer(_shuffled(kept), kept)
        if added := self._count(kept, 1):
            self.confident.offer(max(added)[0], kept, max(added)[1])
            self.doubtful.offer(-min(added)[0], kept, min(added)[1])

    def _count(self, kept: LabelledSample, times: int) -> list[tuple[float, str]]:
        """Returns the score and name of each likely label that was added."""
        labels: list[Record] = kept.record["labels"]
        likely = [label for label in labels if label["score"] >= self.label_threshold]
        self.per_image[len(likely)] += times
        self.regions += times * len(kept.record["regions"])
        self.without_region += 0 if kept.record["regions"] else times
        for pair in combinations(sorted(label["name"] for label in likely), 2):
            self.pairs[pair] += times
        added = []
        for label in labels:
            if label["source"] in ("original", "human"):
                self.original[label["name"]] += times
                continue
            self.tenths[min(9, int(label["score"] * 10))] += times
            if label["score"] >= self.label_threshold:
                self.added[label["name"]] += times
                added.append((label["score"], label["name"]))
        return added


def _shuffled(one: LabelledSample, salt: str = "") -> int:
    return int.from_bytes(hashlib.blake2b(f"{salt}{one.sample.id}".encode(), digest_size=4).digest())


def _showing(one: LabelledSample, regions: list[Record]) -> LabelledSample:
    """The sample as if these dropped boxes were all that it had."""
    labels = {region["name"]: region | {"source": "region"} for region in reversed(regions)}
    return one._replace(record=one.record | {"labels": list(labels.values()), "regions": regions})


def _forget_the_rarest(counter: Counter) -> None:
    if len(counter) > _MAX_COUNTED:
        commonest = counter.most_common(_MAX_COUNTED // 2)
        counter.clear()
        counter.update(dict(commonest))
