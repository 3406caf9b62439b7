"""The order in which to have images labelled, so that the first few teach most."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd, unit
from labelmill.models.shared.logistic import sigmoid

_FIRST_CHOSEN, _LAST_CHOSEN = 10, 200  # between them, every other image is a random one
_COMMONNESS = 0.25  # a class is needed by this power of its objects, so that rare ones get their turn
_STILL_NEEDED = 0.3  # of a class, once its best image has been shown
_UNRELATED = 0.2  # the cosine of two objects that have nothing in common


class Sightings(NamedTuple):
    """One for each class that an image may show."""

    images: np.ndarray
    classes: np.ndarray
    objects: np.ndarray  # how many are expected
    looks: np.ndarray  # [N, A], unit vectors

    @classmethod
    def of(
        cls, images: np.ndarray, classes: np.ndarray, chances: np.ndarray, looks: np.ndarray | None = None
    ) -> "Sightings":
        """From boxes. Weak ones count too: many of them are all that tells of a class that its name hardly finds."""
        pairs, owners = np.unique(np.stack([images, classes]), axis=1, return_inverse=True)
        sums = np.zeros((pairs.shape[1], 0 if looks is None else looks.shape[1]), np.float32)
        if looks is not None:
            np.add.at(sums, owners, looks * np.square(chances, dtype=np.float32)[:, None])
        return cls(pairs[0], pairs[1], np.bincount(owners, chances), unit(sums))


def sightings_of(crowd: Crowd, names: Naming) -> Sightings:
    """By the names' candidates, as if every class were known to be in the dataset."""
    crowd = crowd.take(~crowd.candidates.taught)
    chances = sigmoid(names.logits(names.inputs(crowd), np.ones(1)))
    looks = unit(crowd.candidates.appearance - names.population.centre)
    return Sightings.of(crowd.images, crowd.candidates.classes, chances, looks)


def teaching_order(seen: Sightings, count: int, taken: Sequence[int] = ()) -> Iterator[tuple[int, bool]]:
    """Each image that is not `taken`, and whether it was chosen. The random ones measure the quality without bias.

    A chosen image has the most of the classes that are still needed, in objects unlike those of the earlier images.
    """
    classes, novelty = np.unique(seen.classes, return_inverse=True)[1], np.ones(len(seen.objects))
    needs = np.bincount(classes, seen.objects) ** _COMMONNESS
    waiting = np.ones(count, bool)
    shuffled = (one for one in np.random.default_rng(0).permutation(count).tolist() if waiting[one])
    for place in range(min(count, _LAST_CHOSEN)):
        # As fractions of each class's best image: a class that its name hardly finds has a best too.
        shown = np.zeros((count, len(needs)))
        shown[seen.images, classes] = (seen.objects * novelty * waiting[seen.images]) ** 2
        shown /= shown.max(0, initial=0) + 1e-18
        if place < len(taken):
            number = taken[place]
        else:
            chosen = bool(shown.any() and (place < _FIRST_CHOSEN or place % 2))
            number = int((shown @ needs).argmax()) if chosen else next(shuffled)
            yield number, chosen
        waiting[number] = False
        needs *= _STILL_NEEDED ** shown[number]
        novelty = np.minimum(novelty, _novelty_beside(seen, number))
    waiting[list(taken)] = False
    yield from ((number, False) for number in shuffled)


def _novelty_beside(seen: Sightings, image: int) -> np.ndarray:
    """How unlike this image's objects each sighting is."""
    own = seen.images == image
    prominence = (seen.objects[own] / (seen.objects[own].max(initial=0) + 1e-18)) ** 0.25
    likeness = (seen.looks @ seen.looks[own].T * prominence).max(1, initial=0)
    return ((1 - likeness) / (1 - _UNRELATED)).clip(0)
