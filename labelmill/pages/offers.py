"""The images that the page may offer for correction, with the models' boxes, and the order to offer them in."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from labelmill.errors import LabelmillError
from labelmill.models.objects.candidates import Candidates
from labelmill.models.objects.choosing import Sightings, sightings_of, teaching_order
from labelmill.models.objects.population import Crowd
from labelmill.pages.output import Located, Output, read_sample
from labelmill.storage import files, images
from labelmill.storage.answers import DrawnBox, ImageRef
from labelmill.storage.cache import DamagedResult, Row, read_result
from labelmill.storage.sources.examples import sample_of
from labelmill.tasks.ground.objects.live import LiveFit
from labelmill.tasks.ground.objects.saved import SavedRun
from labelmill.tasks.ground.objects.scoring import Scored
from labelmill.tasks.predict.command import named_images

_POOL, _SHARDS_OF_A_LARGE_RUN = 640, 4


class Facts(NamedTuple):
    located: Located  # without its bytes
    key: tuple[int, int]  # their number and checksum
    size: tuple[int, int]


@dataclass(eq=False)
class Offer:
    id: str
    locate: Callable[[], Located]
    find_boxes: Callable[[], list[DrawnBox]] = list
    chosen: bool = False

    @cached_property
    def boxes(self) -> list[DrawnBox]:
        return self.find_boxes()

    @cached_property
    def facts(self) -> Facts:
        found = self.locate()
        key = len(found.data), zlib.crc32(found.data)
        return Facts(found._replace(data=b""), key, images.decode_for(found.data, 64).size)


@dataclass
class Offers:
    images: list[Offer]
    sightings: Sightings | None = None  # without them, the images come in their own order
    of_a_folder: bool = False

    def in_order(self, taken: Sequence[Offer]) -> Iterator[Offer]:
        """Those that follow the ones that are `taken`."""
        numbers = {offer: number for number, offer in enumerate(self.images)}
        if self.sightings is None:
            yield from (offer for offer in self.images if offer not in taken)
            return
        earlier = [numbers[one] for one in taken if one in numbers]
        for number, chosen in teaching_order(self.sightings, len(self.images), earlier):
            self.images[number].chosen = chosen
            yield self.images[number]


def offers_of_folder(folder: str) -> Offers:
    if files.describe(files.absolute(folder), retry_seconds=0) is None:
        raise LabelmillError(f"--images: {folder} does not exist.")
    samples = (
        sample_of(one | {"id": one["id"].removeprefix(f"{folder.rstrip('/')}/")}) for one in named_images([folder])
    )
    return Offers([Offer(sample.id, partial(read_sample, sample)) for sample in samples], of_a_folder=True)


def offers_of_dataset(output: Output) -> Offers:
    offers, seen = [], []
    least = output.dataset.index["likely"] if output.dataset else 0
    for number, (image, record) in enumerate(output.records(_POOL)):
        boxes = [DrawnBox(name=one["name"], box=one["box"]) for one in record["regions"] if one["score"] >= least]
        offers.append(Offer(image.id, partial(output.locate, image), partial(list, dict.fromkeys(boxes))))
        seen += [(number, one["index"], one["score"]) for one in record["regions"]]
    return Offers(offers, Sightings.of(*map(np.array, zip(*seen))) if seen else None)


def offers_of_class_list(output: Output, run: SavedRun, fit: LiveFit) -> Offers:
    """From the run's cached candidates, which need no model."""
    rows, shards = list[Row](), list(run.candidates.items())
    share = _POOL // min(len(shards), _SHARDS_OF_A_LARGE_RUN)
    for shard, url in shards:
        if len(rows) < _POOL:
            with suppress(DamagedResult):
                some = read_result(url)[: min(share, _POOL - len(rows))].to_pylist()
                rows += [row | {"shard": shard} for row in some if not row["error"]]
    if not rows:  # the cache has been deleted
        return offers_of_dataset(output)

    def crowd_of(some: list[Row]) -> Crowd:
        return Crowd.of([Candidates.from_bytes(row["candidates"]) for row in some], [row["checksum"] for row in some])

    def offer(row: Row) -> Offer:
        image, size = ImageRef(row["id"], None, row["checksum"], row["shard"]), (row["width"], row["height"])
        locate = partial(output.locate, image)
        return Offer(image.id, locate, lambda: drawn_boxes(fit.boxes(crowd_of([row]))[0], run, size))

    return Offers(list(map(offer, rows)), sightings_of(crowd_of(rows), fit.scoring.naming))


def drawn_boxes(found: Scored, run: SavedRun, size: tuple[int, int]) -> list[DrawnBox]:
    corners = (found.corners * (size * 2)).tolist()
    return [DrawnBox(name=run.classes[kind].name, box=box) for box, kind in zip(corners, found.classes)]
