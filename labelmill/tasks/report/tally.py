"""What the report needs to know about the records, gathered in one pass and in bounded memory."""

import hashlib
import heapq
from collections import Counter, defaultdict
from itertools import combinations
from typing import Any, NamedTuple

from labelmill.tasks.deciding import Decider, Labelled

_EXAMPLES = 12
_MAX_COUNTED = 500_000


class Example(NamedTuple):
    kept: Labelled
    focus: str | None = None  # the label that it is an example of


class Best:
    """The few examples of highest rank."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str, Example]] = []

    def offer(self, rank: float, kept: Labelled, focus: str | None = None) -> None:
        if len(self._heap) < _EXAMPLES:
            heapq.heappush(self._heap, (rank, kept.sample.id, Example(kept, focus)))
        elif rank > self._heap[0][0]:
            heapq.heapreplace(self._heap, (rank, kept.sample.id, Example(kept, focus)))

    def best(self) -> list[Example]:
        return [example for _, _, example in sorted(self._heap, reverse=True)]


class Tally:
    def __init__(self, decider: Decider) -> None:
        self.likely, self._show_drops, self.section = decider.likely, decider.boxes, decider.section
        self.threshold = decider.threshold
        self.drops: dict[str, Best] = defaultdict(Best)  # examples of what each filter dropped, by its reason
        self.per_image: Counter[int] = Counter()
        self.tenths: Counter[int] = Counter()  # of the added labels' scores
        self.original: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.dropped: Counter[str] = Counter()
        self.regions = self.without_region = 0
        self.sample, self.confident, self.doubtful = Best(), Best(), Best()

    def add(self, kept: list[Labelled], declined: list[tuple[Labelled, str]]) -> None:
        for one in kept:
            self._add_record(one)
            self._add_drops(one, None)
        if self.section:
            self.section.add(kept)
        for one, reason in declined:
            self._add_drops(one, reason)
        for counter in (self.pairs, self.added):
            _forget_the_rarest(counter)

    def _add_drops(self, one: Labelled, rejected_for: str | None) -> None:
        by_reason: dict[str, list[dict[str, Any]]] = defaultdict(list)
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

    def remove(self, lost: list[Labelled]) -> None:
        """Take back the counts of samples that could not be written after all."""
        for one in lost:
            self._count(one, -1)
            self.dropped.subtract(region["reason"] for region in one.dropped)
        for counter in (self.per_image, self.tenths, self.original, self.added, self.pairs, self.dropped):
            counter += Counter()  # drops the counts that are now zero

    def _add_record(self, kept: Labelled) -> None:
        self.sample.offer(_shuffled(kept), kept)
        if added := self._count(kept, 1):
            self.confident.offer(max(added)[0], kept, max(added)[1])
            self.doubtful.offer(-min(added)[0], kept, min(added)[1])

    def _count(self, kept: Labelled, times: int) -> list[tuple[float, str]]:
        """Returns the score and name of each likely label that was added."""
        labels: list[dict[str, Any]] = kept.record["labels"]
        likely = [label for label in labels if label["score"] >= self.likely]
        self.per_image[len(likely)] += times
        self.regions += times * len(kept.record["regions"])
        self.without_region += times * (not kept.record["regions"])
        for pair in combinations(sorted(label["name"] for label in likely), 2):
            self.pairs[pair] += times
        added = []
        for label in labels:
            if label["source"] == "original":
                self.original[label["name"]] += times
                continue
            self.tenths[min(9, int(label["score"] * 10))] += times
            if label["score"] >= self.likely:
                self.added[label["name"]] += times
                added.append((label["score"], label["name"]))
        return added


def _shuffled(one: Labelled, salt: str = "") -> int:
    return int.from_bytes(hashlib.blake2b(f"{salt}{one.sample.id}".encode(), digest_size=4).digest())


def _showing(one: Labelled, regions: list[dict[str, Any]]) -> Labelled:
    """The sample as if these dropped boxes were all that it had."""
    labels = {region["name"]: region | {"source": "region"} for region in reversed(regions)}
    return one._replace(record=one.record | {"labels": list(labels.values()), "regions": regions})


def _forget_the_rarest(counter: Counter) -> None:
    if len(counter) > _MAX_COUNTED:
        commonest = counter.most_common(_MAX_COUNTED // 2)
        counter.clear()
        counter.update(dict(commonest))
