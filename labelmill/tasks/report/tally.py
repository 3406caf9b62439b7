"""What the report needs to know about the records, gathered in one pass and in bounded memory."""

from collections import Counter, defaultdict
from itertools import combinations
from typing import Protocol

from labelmill.storage.dataset.records import GIVEN, UNDER_THRESHOLD, LabelledSample, Record
from labelmill.tasks.report.crops import ClassCrops
from labelmill.tasks.report.pictures import Exhibit
from labelmill.tasks.review.sampling import Lowest, random_rank

_EXAMPLES, _DROPS = 12, 8
STEPS = 100  # of the histogram of scores
_MAX_COUNTED = 500_000


class ReportSection(Protocol):
    """An engine's own part of the report."""

    template: str

    def add(self, kept: list[LabelledSample]) -> None: ...

    def values(self) -> dict[str, object]: ...


class Tally:
    def __init__(self, label_threshold: float, per_box: bool, section: ReportSection | None) -> None:
        self.label_threshold, self.per_box, self.section = label_threshold, per_box, section
        self.drops: dict[str, Lowest[Exhibit]] = defaultdict(lambda: Lowest(_DROPS))  # by the reason
        self.crops = ClassCrops(per_box)
        self.near_threshold: Counter[int] = Counter()  # the scores of all that a threshold decides on, in STEPS
        self.sources: Counter[str] = Counter()  # of the likely labels
        self.per_image: Counter[int] = Counter()
        self.tenths: Counter[int] = Counter()  # of the added labels' scores
        self.original: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.dropped: Counter[str] = Counter()
        self.regions = self.without_region = 0
        self.sample, self.confident, self.doubtful = (Lowest[Exhibit](_EXAMPLES) for _ in range(3))

    def add(self, kept: list[LabelledSample], declined: list[tuple[LabelledSample, str]]) -> None:
        for one in kept:
            self._add_record(one)
            self._add_scores(one)
            self._add_drops(one, None)
        if self.section:
            self.section.add(kept)
        for one, reason in declined:
            self._add_scores(one)
            self._add_drops(one, reason)
        for counter in (self.pairs, self.added):
            _forget_the_rarest(counter)

    def _add_scores(self, one: LabelledSample) -> None:
        self.crops.add(one)
        if self.per_box:
            decided = [*one.record["regions"], *(box for box in one.dropped if box["reason"] == UNDER_THRESHOLD)]
        else:  # each class by its label, or else by its best dropped region
            decided = [*{item["name"]: item for item in (*reversed(one.dropped), *one.record["labels"])}.values()]
        for item in decided:
            if item.get("source") not in GIVEN:
                self.near_threshold[int(item["score"] * STEPS + 1e-6)] += 1

    def _add_drops(self, one: LabelledSample, rejected_for: str | None) -> None:
        by_reason: dict[str, list[Record]] = defaultdict(list)
        for region in one.dropped:
            self.dropped[region["reason"]] += 1
            by_reason[region["reason"]].append(region)
        if not self.per_box:
            return
        if rejected_for:
            self.drops[f"Images rejected: {rejected_for}"].offer(
                random_rank(one.sample.id), _showing(one, one.dropped[:3])
            )
            return
        for reason, regions in by_reason.items():
            self.drops[f"Boxes dropped: {reason}"].offer(
                random_rank(reason + one.sample.id), _showing(one, regions[:3])
            )

    def remove(self, lost: list[LabelledSample]) -> None:
        """Take back the counts of samples that could not be written after all."""
        for one in lost:
            self._count(one, -1)
            self.dropped.subtract(region["reason"] for region in one.dropped)
        for counter in (self.per_image, self.tenths, self.original, self.added, self.pairs, self.dropped, self.sources):
            counter += Counter()  # drops the counts that are now zero

    def _add_record(self, kept: LabelledSample) -> None:
        self.sample.offer(random_rank(kept.sample.id), Exhibit(kept))
        if added := self._count(kept, 1):
            self.confident.offer(-max(added)[0], Exhibit(kept, max(added)[1]))
            self.doubtful.offer(min(added)[0], Exhibit(kept, min(added)[1]))

    def _count(self, kept: LabelledSample, times: int) -> list[tuple[float, str]]:
        """Returns the score and name of each likely label that a model added."""
        labels: list[Record] = kept.record["labels"]
        likely = [label for label in labels if label["score"] >= self.label_threshold]
        self.per_image[len(likely)] += times
        self.regions += times * len(kept.record["regions"])
        self.without_region += 0 if kept.record["regions"] else times
        for pair in combinations(sorted(label["name"] for label in likely), 2):
            self.pairs[pair] += times
        for label in likely:
            self.sources[label["source"]] += times
        added = []
        for label in labels:
            if label["source"] in GIVEN:
                self.original[label["name"]] += times
                continue
            self.tenths[min(9, int(label["score"] * 10))] += times
            if label["score"] >= self.label_threshold:
                self.added[label["name"]] += times
                added += [(label["score"], label["name"])] * (label["source"] != "caption")
        return added


def _showing(one: LabelledSample, regions: list[Record]) -> Exhibit:
    """The sample as if these dropped boxes were all that it had."""
    labels = {region["name"]: region | {"source": "region"} for region in reversed(regions)}
    return Exhibit(one._replace(record=one.record | {"labels": list(labels.values()), "regions": regions}))


def _forget_the_rarest(counter: Counter) -> None:
    if len(counter) > _MAX_COUNTED:
        commonest = counter.most_common(_MAX_COUNTED // 2)
        counter.clear()
        counter.update(dict(commonest))
