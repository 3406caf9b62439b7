"""The order in which to have images labelled, so that the first few teach most."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd, unit
from labelmill.models.shared.logistic import sigmoid

_PER_IMAGE = 15
_FIRST_CHOSEN, _LAST_CHOSEN = 10, 200  # between them, every other image is a random one
_COMMONNESS = 0.25  # a class is needed by this power of its objects, so that rare ones get their turn
_STILL_NEEDED = 0.3  # of a class, once its best image has been shown
_UNRELATED = 0.2  # the cosine of two objects that have nothing in common


class Sightings(NamedTuple):
    """Things that may be objects."""

    images: np.ndarray
    classes: np.ndarray
    chances: np.ndarray
    looks: np.ndarray  # [N, A], unit vectors


def sightings_of(crowd: Crowd, names: Naming) -> Sightings:
    """Each image's likeliest candidates, as if every class were there: one that is hard to find needs examples."""
    crowd = crowd.take(~crowd.candidates.taught)
    chances = sigmoid(names.logits(names.inputs(crowd), np.ones(1)))
    best = np.concatenate([own[np.argsort(-chances[own], kind="stable")[:_PER_IMAGE]] for own in crowd.by_image()])
    looks = unit(crowd.candidates.appearance[best] - names.population.centre)
    return Sightings(crowd.images[best], crowd.candidates.classes[best], chances[best], looks)


def teaching_order(seen: Sightings, count: int, taken: Sequence[int] = ()) -> Iterator[tuple[int, bool]]:
    """Each image that is not `taken`, and whether it was chosen. The random ones measure the quality without bias.

    A chosen image has the most of the classes that are still needed, in objects unlike those of the earlier images.
    """
    classes, novelty = np.unique(seen.classes, return_inverse=True)[1], np.ones(len(seen.chances))
    needs = np.bincount(classes, seen.chances**2) ** _COMMONNESS
    waiting, earlier = np.ones(count, bool), iter(taken)
    shuffled = iter(np.random.default_rng(0).permutation(count).tolist())

    def shown() -> np.ndarray:
        """[images, classes], as fractions of the best image's: a class that its name hardly finds has a best too."""
        table = np.zeros((count, len(needs)))
        np.add.at(table, (seen.images, classes), (seen.chances * novelty * waiting[seen.images]) ** 2)
        return table / (table.max(0) + 1e-18)

    for place in range(count):
        table = shown() if place < _LAST_CHOSEN else None
        if (number := next(earlier, None)) is None:
            if table is not None and table.any() and (place < _FIRST_CHOSEN or place % 2):
                yield (number := int((table @ needs).argmax())), True
            else:
                yield (number := next(one for one in shuffled if waiting[one])), False
        waiting[number] = False
        if table is not None:
            needs *= _STILL_NEEDED ** table[number]
            likeness = (seen.looks @ seen.looks[seen.images == number].T).max(1, initial=0)
            novelty = np.minimum(novelty, ((1 - likeness) / (1 - _UNRELATED)).clip(0))
