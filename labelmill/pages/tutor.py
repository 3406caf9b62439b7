"""The thread that renews a class list's fit as images are finished, and finds the boxes of the images to come."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.objects.population import Crowd
from labelmill.pages.box_file import Entry
from labelmill.pages.offers import Offer, drawn_boxes
from labelmill.storage import files, images
from labelmill.storage.answers import DrawnBox
from labelmill.tasks.ground.objects.live import LiveFit
from labelmill.tasks.ground.objects.saved import SavedRun
from labelmill.tasks.ground.objects.teach import most_examples

if TYPE_CHECKING:
    from labelmill.models.objects.encoder import Encoder, Encoding
    from labelmill.models.objects.finder import Finder
    from labelmill.models.objects.head import Head

Finished = list[tuple[Offer, Entry]]


class Tutor:
    """Its public methods return at once, with whatever is ready."""

    def __init__(self, run: SavedRun, fit: LiveFit) -> None:
        self._run, self._fit = run, fit
        self._renewal: Iterator[LiveFit] | None = None  # while its cross-validation is yet to come
        self._finished: Finished = []
        self._learnt: Finished = []
        self._coming: list[Offer] = []
        self._encodings: dict[Offer, Encoding | None] = {}  # None if it cannot be read
        self._found: dict[Offer, tuple[Head | None, list[DrawnBox]]] = {}  # the boxes, and what found them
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
        work = {"loading": not self._loaded, "fitting": self._learnt != self._finished, "measuring": self._renewal}
        state = next((name for name, pending in work.items() if pending), "ready")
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
        stale = [offer for offer in coming if offer not in self._found or self._found[offer][0] is not self._fit.head]
        if unseen := [offer for offer, _ in finished if offer not in self._encodings]:
            self._encoded(unseen[0])
        elif finished != self._learnt:
            self._renewal = self._renewed(finished)
            self._fit, self._learnt = next(self._renewal), finished
        elif stale and (stale[0] is coming[0] or not self._renewal):
            self._found[stale[0]] = self._fit.head, self._boxes(stale[0])
        elif self._renewal:
            self._fit, self._renewal = next(self._renewal, self._fit), None
        else:
            return False
        return True

    def _encoded(self, offer: Offer) -> Encoding | None:
        if offer not in self._encodings:
            encoder, finder = self._models
            try:
                picture = images.decode_for(offer.locate().data, encoder.side).picture
                [self._encodings[offer]] = encoder([encoder.views(picture)], finder.prompts)
            except BadSample, files.StoreUnavailable:
                self._encodings[offer] = None
        return self._encodings[offer]

    def _renewed(self, finished: Finished) -> Iterator[LiveFit]:
        encodings, examples, classes = [], [], self._run.classes
        for offer, entry in finished:
            if encoding := self._encodings[offer]:
                encodings.append(encoding)
                examples.append(entry.example(classes))
        return self._fit.renewed(self._models[1], classes, encodings, examples)

    def _boxes(self, offer: Offer) -> list[DrawnBox]:
        """The run's own stand until there is a head. A run's trust in its examples is no use without theirs."""
        fit, encoding = self._fit, self._encoded(offer)
        if not encoding or (not fit.head and (offer.boxes or fit.scoring.trust)):
            return offer.boxes
        [found] = fit.boxes(Crowd.of([self._models[1](encoding, fit.head)], [offer.facts.key[1]]))
        return drawn_boxes(found, self._run, offer.facts.size)
