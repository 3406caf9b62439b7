"""Close-ups of every class: what was kept, from the surest to the most doubtful, and what was dropped."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from labelmill.errors import BadSample
from labelmill.storage import files
from labelmill.storage.dataset.records import LabelledSample, Record
from labelmill.storage.samples import Sample, fetch
from labelmill.tasks.report.pictures import close_up, data_url, decode_for_close_ups
from labelmill.tasks.review.sampling import LowestByKey, random_rank

_KEPT, _DROPPED = "Kept", "Dropped"
_BY_SOURCE = {"human": "From a person", "original": "Original labels", "caption": "From the captions"}
_BY_SOURCE |= {"generated": "Generated", "generated caption": "Generated"}
_GROUPS = [*dict.fromkeys(_BY_SOURCE.values()), _KEPT, _DROPPED]
_MOST_CLASSES, _HELD = 4000, 20_000
_OF_A_GROUP, _FEWEST_DRAWN, _OF_A_CLASS = 12, 1200, 3
_BYTES, _MOST_BYTES, _LARGEST_SIDE = 6_000_000, 12_000, 256  # for all pictures, and for one


@dataclass(eq=False, slots=True)
class Crop:
    sample: Sample
    checksum: int | None
    size: tuple[int, int]
    box: list[float] | None
    score: float
    reason: str | None
    picture: str = ""  # a data URL, once it is drawn


class CropGroup(NamedTuple):
    title: str
    total: int
    crops: list[Crop]


class ClassRow(NamedTuple):
    name: str
    kept: int
    dropped: int
    groups: list[CropGroup]


class ClassCrops:
    """For each class and group: the surest, the most doubtful, and a random sample."""

    def __init__(self, per_box: bool) -> None:
        self._per_box, self._counts = per_box, Counter[tuple[str, str]]()
        self._random = LowestByKey[tuple[str, str], Crop](_OF_A_GROUP, _HELD)
        self._ends: dict[tuple[str, str], tuple[Crop, Crop]] = {}

    def add(self, one: LabelledSample) -> None:
        size = one.record["width"], one.record["height"]
        for place, (group, item, box) in enumerate(self._items(one)):
            if (key := (item["name"], group)) not in self._ends and len(self._ends) == _HELD:
                continue
            crop = Crop(one.sample, one.checksum, size, box, item["score"], item.get("reason"))
            self._counts[key] += 1
            self._random.offer(key, random_rank(f"{place} {one.sample.id}"), crop)
            best, worst = self._ends.get(key, (crop, crop))
            self._ends[key] = (crop if crop.score > best.score else best, crop if crop.score < worst.score else worst)

    def _items(self, one: LabelledSample) -> Iterator[tuple[str, Record, list[float] | None]]:
        if self._per_box:
            for region in one.record["regions"]:
                yield _BY_SOURCE.get(region.get("source", ""), _KEPT), region, region["box"]
        else:
            boxes = {region["name"]: region["box"] for region in reversed(one.record["regions"])}
            for label in one.record["labels"]:
                yield _BY_SOURCE.get(label["source"], _KEPT), label, boxes.get(label["name"])
        for region in one.dropped:
            yield _DROPPED, region, region["box"]

    def rows(self) -> tuple[list[ClassRow], int]:
        """The commonest classes first, and how many more were counted."""
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for (name, group), count in self._counts.items():
            groups[name][group] = count
        rows = [
            ClassRow(name, sum(own.values()) - own.get(_DROPPED, 0), own.get(_DROPPED, 0), [])
            for name, own in groups.items()
        ]
        rows = sorted(rows, key=lambda row: (-row.kept, -row.dropped, row.name))[:_MOST_CLASSES]
        wanted = {row.name: self._by_interest(row.name) for row in rows}
        # The classes take turns, so that each has a picture before any has two. Commoner ones' turns come sooner.
        turns = [(turn / math.log(2 + row.kept), row.name) for row in rows for turn in range(len(wanted[row.name]))]
        room = min(max(_FEWEST_DRAWN, _OF_A_CLASS * len(rows)), _MOST_CLASSES)
        shares = Counter(name for _, name in sorted(turns)[:room])
        for row in rows:
            chosen = wanted[row.name][: shares[row.name]]
            for title in _GROUPS:
                if total := groups[row.name].get(title):
                    crops = sorted((crop for group, crop in chosen if group == title), key=lambda crop: -crop.score)
                    row.groups.append(CropGroup(title, total, crops))
        return rows, len(groups) - len(rows)

    def _by_interest(self, name: str) -> list[tuple[str, Crop]]:
        """Each group's surest, then each one's most doubtful, then the random ones."""
        turns = []
        for place, group in enumerate(_GROUPS):
            crops = (*self._ends.get((name, group), ()), *self._random[name, group])
            distinct = list(dict.fromkeys(crops))[:_OF_A_GROUP]
            turns += [(turn, place, group, crop) for turn, crop in enumerate(distinct)]
        return [turn[2:] for turn in sorted(turns, key=lambda turn: turn[:2])]


def draw_crops(rows: list[ClassRow]) -> None:
    """Give each crop its picture, if its image can be read. Each image is read once."""
    by_image: dict[str, list[Crop]] = defaultdict(list)
    for crop in (crop for row in rows for group in row.groups for crop in group.crops):
        by_image[crop.sample.id].append(crop)
    most_bytes = min(_MOST_BYTES, _BYTES // max(1, sum(map(len, by_image.values()))))
    side = min(_LARGEST_SIDE, round((4 * (most_bytes - 500)) ** 0.5))  # 500 bytes of header, and 4 pixels to a byte

    def draw(crops: list[Crop]) -> None:
        try:
            data = fetch(crops[0].sample, crops[0].checksum)
            image = decode_for_close_ups(data, [crop.box for crop in crops], crops[0].size, side)
        except BadSample:
            return
        for crop in crops:
            crop.picture = data_url(close_up(image, crop.box, side), most_bytes)

    threads = max([4, *(files.concurrency(crops[0].sample.url) for crops in by_image.values())])
    list(files.prefetch_map(draw, by_image.values(), threads))
