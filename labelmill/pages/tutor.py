"""The thread that renews a class list's fit as images are finished, and finds the boxes of the images to come."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.objects.population import Crowd
from labelmill.pages.box_file import Entry
from labelmill.pages.offers import Offer, drawn_boxes
from labelmill.storage import files, images
from labelmill.storage.answers import DrawnBox
from labelmill.tasks.ground.objects.examples import labelled_by_hand
from labelmill.tasks.ground.objects.live import LiveFit
from labelmill.tasks.ground.objects.saved import SavedRun
from labelmill.tasks.ground.objects.teach import most_examples

if TYPE_CHECKING:
    from labelmill.models.objects.encoder import Encoder, Encoding
    from labelmill.models.objects.finder import Finder

Finished = list[tuple[Offer, Entry]]


class Tutor:
    """Its public methods return at once, with whatever is ready."""

    def __init__(self, run: SavedRun, fit: LiveFit) -> None:
        self._run, self._first_fit, self._fit = run, fit, fit
        self._finished: Finished = []
        self._learnt: Finished = []
        self._coming: list[Offer] = []
        self._encodings: dict[Offer, Encoding | None] = {}  # None if it cannot be read
        self._found: dict[Offer, tuple[LiveFit, list[DrawnBox]]] = {}
        self._loaded, self._problem, self._woken = False, "", threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def learn(self, finished: Finished) -> None:
        # In the run's own order, so that the folds and the F1 are the same.
        finished = sorted(finished, key=lambda pair: pair[1].crc32 or 0)[: most_examples(self._run.tiles)]
        if finished != self._finished:
            self._finished = finished
            self._woken.set()

    def expect(self, coming: list[Offer]) -> None:
        self._coming = coming
        self._woken.set()

    def boxes(self, offer: Offer) -> list[DrawnBox]:
        return found[1] if (found := self._found.get(offer)) else offer.boxes

    def status(self) -> dict[str, Any]:
        state = "loading" if not self._loaded else "fitting" if self._learnt != self._finished else "ready"
        measured = {"learnt": len(self._learnt), "quality": self._fit.quality if len(self._learnt) > 1 else None}
        return measured | {"state": "failed" if self._problem else state, "problem": self._problem}

    @cached_property
    def _models(self) -> tuple[Encoder, Finder]:
        return self._run.networks.load(self._run.tiles)

    def _work(self) -> None:
        try:
            self._loaded = bool(self._models)
            while True:
                self._woken.clear()
                if not self._step():
                    self._woken.wait()
        except Exception as error:  # drawing and saving go on without it
            self._problem = str(error) or type(error).__name__
            files.log.warning("The fit has stopped: %s", self._problem, exc_info=not isinstance(error, LabelmillError))

    def _step(self) -> bool:
        """Do the most urgent piece of work. Returns whether there was any."""
        finished, coming = self._finished, self._coming
        needed = [*(offer for offer, _ in finished), *coming]
        self._encodings = {offer: self._encodings[offer] for offer in needed if offer in self._encodings}
        if unseen := [offer for offer, _ in finished if offer not in self._encodings]:
            self._encode(unseen[0])
        elif finished != self._learnt:
            self._fit = self._fitted(finished)
            for offer in self._coming[:1]:
                self._find(offer)
            self._learnt = finished
        elif stale := [offer for offer in coming if self._found.get(offer, [None])[0] is not self._fit]:
            if stale[0] not in self._encodings:
                self._encode(stale[0])
            self._find(stale[0])
        else:
            return False
        return True

    def _encode(self, offer: Offer) -> None:
        encoder, finder = self._models
        try:
            picture = images.decode_for(offer.locate().data, encoder.side).picture
            [self._encodings[offer]] = encoder([encoder.views(picture)], finder.prompts)
        except BadSample, files.StoreUnavailable:
            self._encodings[offer] = None

    def _fitted(self, finished: Finished) -> LiveFit:
        encodings, examples, classes = [], [], self._run.classes
        for offer, entry in finished:
            if encoding := self._encodings[offer]:
                size = entry.width, entry.height
                encodings.append(encoding)
                examples.append(
                    labelled_by_hand(entry.crc32 or 0, size, entry.boxes, classes, entry.unlabelled, entry.chosen)
                )
        if not examples:
            return self._first_fit
        return LiveFit.of(self._models[1], self._first_fit.scoring.naming, classes, encodings, examples)

    def _find(self, offer: Offer) -> None:
        if offer not in self._encodings:
            return
        fit, encoding, boxes = self._fit, self._encodings[offer], offer.boxes
        # The run's own boxes stand until there is something better. A fit to examples cannot do without its head.
        if encoding and (fit.head or not (boxes or fit.scoring.trust)):
            _, (_, checksum), size = offer.facts
            [found] = fit.boxes(Crowd.of([self._models[1](encoding, fit.head)], [checksum]))
            boxes = drawn_boxes(found, self._run, size)
        self._found[offer] = fit, boxes
