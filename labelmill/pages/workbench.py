"""The images in the order that the page shows them, and what the person has made of each."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel

from labelmill.errors import BadSample, LabelmillError
from labelmill.pages.box_file import BoxFile, Entry, Key
from labelmill.pages.offers import Offer, Offers
from labelmill.pages.output import Located, read_sample
from labelmill.pages.tutor import Tutor
from labelmill.storage.answers import DrawnBox, changing_answers
from labelmill.storage.samples import Sample
from labelmill.storage.sources.sidecars import as_label, spelling

_AHEAD = 2


class Change(BaseModel):
    """What one tab has done to an image. What it has not seen, it does not undo."""

    boxes: list[DrawnBox]  # all that it shows
    added: list[DrawnBox]
    removed: list[DrawnBox]
    done: bool | None = None


class Workbench:
    def __init__(
        self,
        offers: Offers,
        file: BoxFile,
        classes: list[str],
        listed: bool,
        answers: str,
        tutor: Tutor | None,
    ) -> None:
        """With `listed`, there can be no other classes. `answers` is the output that is told of finished images."""
        self.file, self.classes, self.listed, self.tutor, self._answers = file, classes, listed, tutor, answers
        self._lock = threading.RLock()
        self._spellings = {spelling(name): name for name in reversed(classes)} | {name: name for name in classes}
        self._by_key: dict[Key, Offer] = {}
        self._by_id = {offer.id: offer for offer in offers.images}
        begun = {self._offer_of(entry): entry for entry in file.entries().values()}
        offered = set(offers.images)
        # The file's other pictures are not shown among those of a folder, where they might be taken for them.
        self._order = [offer for offer in begun if offer in offered or (not offers.of_a_folder and begun[offer].path)]
        self._rest, self.count = offers.in_order([*self._order]), len(offered | set(self._order))
        unfinished = (
            place for place, offer in enumerate(self._order) if offer in offered and not begun[offer].finished
        )
        self.start = next(unfinished, min(len(self._order), self.count - 1))

    def offer(self, place: int) -> Offer:
        with self._lock:
            while len(self._order) <= place:
                self._order.append(next(self._rest))
            return self._order[place]

    def open(self, place: int) -> dict[str, Any]:
        offer = self.offer(place)
        if self.tutor:
            self.tutor.expect([*map(self.offer, range(place, min(self.count, place + 1 + _AHEAD)))])
        entry = self.file.entries().get(self._key(offer))
        suggested = self.tutor.boxes(offer) if self.tutor else offer.boxes
        boxes = self._spelt(entry.boxes) if entry else [box for box in suggested if _fits(box, offer.facts.size)]
        return {
            "id": offer.id,
            "size": offer.facts.size,
            "boxes": boxes,
            "saved": bool(entry),
            "done": bool(entry and entry.done),
        }

    def save(self, place: int, change: Change) -> dict[str, Any]:
        offer = self.offer(place)
        found, key, (width, height) = offer.facts
        shown, added, removed = map(self._spelt, (change.boxes, change.added, change.removed))
        blank = Entry(file_name=offer.id, width=width, height=height, chosen=offer.chosen, boxes=shown)
        with self.file.changing(self._key(offer), blank) as entry:
            saved, was_finished = self._spelt(entry.boxes), entry.finished
            self._check([box for box in added if entry is blank or box not in saved], offer.facts.size)
            kept = [box for box in shown if box in saved or box in added]
            entry.boxes = list(dict.fromkeys([*kept, *(box for box in saved if box not in removed)]))
            if change.done is not None:
                entry.done, entry.unlabelled = change.done, []
            (entry.file_size, entry.crc32), entry.path, entry.offset = key, found.sample.url, found.sample.offset
            self._by_key[entry.key] = offer
        warning = self._tell_the_output(found, entry.key) if entry.finished or was_finished else ""
        return {"boxes": entry.boxes, "done": entry.done, "warning": warning, "status": self.status()}

    def status(self) -> dict[str, Any]:
        finished = [entry for entry in self.file.entries().values() if entry.finished]
        if self.tutor:
            self.tutor.learn([(self._offer_of(entry), entry) for entry in finished])
        return {"finished": len(finished), "fit": self.tutor and self.tutor.status()}

    def _tell_the_output(self, found: Located, key: Key) -> str:
        """So that the next run has the boxes, with or without `examples.path`. Returns what went wrong."""
        try:
            with changing_answers(self._answers) as answers:
                entry, said = self.file.entries()[key], answers.entry(found.image)
                said.boxes = [box for box in entry.boxes if not box.crowd] if entry.finished else None
                said.classes = [name for name in self.classes if name not in entry.unlabelled] if self.listed else None
        except LabelmillError as error:
            return f"The boxes are saved in {self.file.url}, but not with the dataset. {error}"
        return ""

    def _key(self, offer: Offer) -> Key:
        """A file of 0.3.0 has no checksums, so its images are known by their name and size."""
        _, key, size = offer.facts
        named = self.file.entries().get(offer.id)
        return offer.id if named and (named.width, named.height) == size else key

    def _offer_of(self, entry: Entry) -> Offer:
        with self._lock:
            if entry.key not in self._by_key:
                sample = Sample(entry.file_name, entry.path or "", entry.file_size or -1, offset=entry.offset)
                found = Offer(entry.file_name, partial(read_sample, sample, entry.crc32))
                with suppress(KeyError, BadSample):
                    found = same if self._key(same := self._by_id[entry.file_name]) == entry.key else found
                self._by_key[entry.key] = found
            return self._by_key[entry.key]

    def _spelt(self, boxes: Iterable[DrawnBox]) -> list[DrawnBox]:
        """With each name as its class spells it, or as it was first typed."""
        typed = {spelling(box.name): box.name for entry in self.file.entries().values() for box in entry.boxes}

        def name_of(name: str) -> str:
            known = self._spellings.get(name) or self._spellings.get(spelling(name))
            return known or typed.setdefault(spelling(name), as_label(name) or "")

        return [box.model_copy(update={"name": name_of(box.name)}) for box in boxes]

    def _check(self, boxes: list[DrawnBox], size: tuple[int, int]) -> None:
        for drawn in boxes:
            if not _fits(drawn, size):
                raise BadSample(f"the box {drawn.box} has no area, or lies outside the image")
            if self.listed and drawn.name and drawn.name not in self.classes:
                raise BadSample(f"{drawn.name!r} is not in the class list")


def _fits(drawn: DrawnBox, size: tuple[int, int]) -> bool:
    left, top, right, bottom = drawn.box
    return -1 <= left < right <= size[0] + 1 and -1 <= top < bottom <= size[1] + 1
