"""The report's part on tags: how many each step added or removed, and each tag's typical and removed crops."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from labelmill.errors import BadSample
from labelmill.storage import images
from labelmill.storage.dataset.records import UNDER_THRESHOLD, LabelledSample
from labelmill.storage.samples import Sample, fetch
from labelmill.tasks.report.pictures import data_url

_TAGS_SHOWN, _CROPS, _SIDE = 16, 5, 112


class Crop(NamedTuple):
    score: float
    id: str
    box: list[float]  # empty for the whole image
    reason: str
    sample: Sample


class TagGallery:
    template = "tags/report.html"

    def __init__(self) -> None:
        self._added: Counter[str] = Counter()  # by source
        self._removed: Counter[str] = Counter()  # by reason
        self._counts: dict[str, Counter[str]] = {"kept": Counter(), "removed": Counter()}
        self._crops: dict[tuple[str, str], list[Crop]] = defaultdict(list)

    def add(self, kept: list[LabelledSample]) -> None:
        for one in kept:
            boxes = {region["name"]: region["box"] for region in one.record["regions"]}
            for label in one.record["labels"]:
                self._added[label["source"]] += 1
                self._counts["kept"][label["name"]] += 1
                if label["name"] in boxes:
                    crop = Crop(label["score"], one.sample.id, boxes[label["name"]], "", one.sample)
                    self._offer(label["name"], "kept", crop)
            named = {index for some in one.record["caption_tags"][: len(one.sample.captions or ())] for index in some}
            for tag in (tag for tag in one.dropped if tag["reason"] != UNDER_THRESHOLD):
                self._added["caption" if tag["index"] in named else "generated"] += 1
                self._removed[tag["reason"]] += 1
                self._counts["removed"][tag["name"]] += 1
                removed = Crop(-tag["score"], one.sample.id, tag["box"] or [], tag["reason"], one.sample)
                self._offer(tag["name"], "removed", removed)

    def _offer(self, name: str, fate: str, crop: Crop) -> None:
        heap = self._crops[name, fate]
        (heapq.heappush if len(heap) < _CROPS else heapq.heappushpop)(heap, crop)

    def values(self) -> dict[str, object]:
        steps = [("Parsed from the captions", self._added["caption"]), ("With those generated", self._added.total())]
        for reason, count in sorted(self._removed.items()):
            steps.append((f"Without those removed because {reason}", steps[-1][1] - count))
        kept, removed = self._counts.values()
        both = sorted((name for name in removed if self._crops[name, "kept"]), key=lambda name: (-removed[name], name))
        tags = [
            {"name": name} | {fate: (counts[name], self._pictures(name, fate)) for fate, counts in self._counts.items()}
            for name in dict.fromkeys(
                [*both, *removed, *(name for name in kept if self._crops[name, "kept"])][:_TAGS_SHOWN]
            )
        ]
        return {"steps": steps, "tags": tags}

    def _pictures(self, name: str, fate: str) -> list[tuple[str, str]]:
        pictures = []
        for crop in sorted(self._crops[name, fate], reverse=True):
            try:
                image = images.decode_for(fetch(crop.sample), 4 * _SIDE)
            except BadSample:
                continue
            square = images.padded_crop(image, crop.box or (0, 0, *image.size), _SIDE)
            pictures.append((data_url(square), f"{crop.id}: {crop.reason or 'kept'}, {abs(crop.score):.2f}"))
        return pictures
