"""What the report needs to know about the records, gathered in one pass and in bounded memory."""

import heapq
import zlib
from collections import Counter
from itertools import combinations
from typing import Any, NamedTuple

from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample, Verdict
from labelmill.tasks.deciding import Kept

LIKELY = 0.5
_EXAMPLES = 12
_MAX_COUNTED = 500_000


class Example(NamedTuple):
    kept: Kept
    focus: str | None = None  # the label that it is an example of


class Best:
    """The few examples of highest rank."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, Example]] = []

    def offer(self, rank: float, kept: Kept, focus: str | None = None) -> None:
        if len(self._heap) < _EXAMPLES:
            heapq.heappush(self._heap, (rank, kept.sample.id, Example(kept, focus)))
        elif rank > self._heap[0][0]:
            heapq.heapreplace(self._heap, (rank, kept.sample.id, Example(kept, focus)))

    def best(self) -> list[Example]:
        return [example for _, _, example in sorted(self._heap, reverse=True)]


class Tally:
    def __init__(self) -> None:
        self.per_image: Counter[int] = Counter()
        self.tenths: Counter[int] = Counter()  # of the added labels' scores
        self.original: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.dropped: Counter[str] = Counter()
        self.without_region = 0
        self.sample, self.confident, self.doubtful = Best(), Best(), Best()

    def add(self, kept: list[Kept], declined: list[tuple[Sample, Row, Verdict]]) -> None:
        for one in kept:
            self._add_record(one)
        for dropped in [*(one.dropped for one in kept), *(verdict.dropped for _, _, verdict in declined)]:
            for region in dropped:
                self.dropped[region["reason"]] += 1
        for counter in (self.pairs, self.added):
            _forget_the_rarest(counter)

    def _add_record(self, kept: Kept) -> None:
        labels: list[dict[str, Any]] = kept.record["labels"]
        likely = [label for label in labels if label["score"] >= LIKELY]
        self.per_image[len(likely)] += 1
        self.without_region += not kept.record["regions"]
        for pair in combinations(sorted(label["name"] for label in likely), 2):
            self.pairs[pair] += 1
        added = []
        for label in labels:
            if label["source"] == "original":
                self.original[label["name"]] += 1
                continue
            self.tenths[min(9, int(label["score"] * 10))] += 1
            if label["score"] >= LIKELY:
                self.added[label["name"]] += 1
                added.append((label["score"], label["name"]))
        self.sample.offer(zlib.crc32(kept.sample.id.encode()), kept)
        if added:
            self.confident.offer(max(added)[0], kept, max(added)[1])
            self.doubtful.offer(-min(added)[0], kept, min(added)[1])


def _forget_the_rarest(counter: Counter) -> None:
    if len(counter) > _MAX_COUNTED:
        commonest = counter.most_common(_MAX_COUNTED // 2)
        counter.clear()
        counter.update(dict(commonest))
