"""The order in which to have images labelled, so that the first few teach most."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd, unit
from labelmill.models.shared.logistic import sigmoid

_PER_IMAGE, _MOST_SIGHTINGS = 15, 4000
_FIRST_CHOSEN, _LAST_CHOSEN = 10, 200  # between them, every other image is a random one
_HALF_TAUGHT = 0.05  # the likeness at which an object counts as half taught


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
    """Each image that is not `taken`, and whether it was chosen. The random ones measure the quality without bias."""
    teaches, needs = _coverage(seen, count)
    waiting = np.ones(count, bool)
    waiting[[*taken]] = False
    taught = teaches[~waiting].sum(0)
    shuffled = iter(np.random.default_rng(0).permutation(count).tolist())
    for place in range(count - waiting.sum(), count):
        if chosen := bool(len(needs) and (place < _FIRST_CHOSEN or (place < _LAST_CHOSEN and place % 2))):
            number = int(np.where(waiting, -(1 / (1 + taught + teaches)) @ needs, -np.inf).argmax())
        else:
            number = next(one for one in shuffled if waiting[one])
        waiting[number], taught = False, taught + teaches[number]
        yield number, chosen


def _coverage(seen: Sightings, count: int) -> tuple[np.ndarray, np.ndarray]:
    images, classes, chances, looks = (
        field[np.argsort(-seen.chances, kind="stable")[:_MOST_SIGHTINGS]] for field in seen
    )
    weights = np.zeros((count, len(images)), np.float32)
    weights[images, np.arange(len(images))] = chances**2
    likeness = np.sqrt(weights @ (looks @ looks.T).clip(0) ** 4) * (weights == 0) / _HALF_TAUGHT
    demand = chances**2 / np.sqrt(weights.sum(1)[images] + 0.1)
    objects = weights @ (classes[:, None] == np.unique(classes))
    common = np.sqrt(objects.sum(0))
    return np.hstack([likeness, np.sqrt(objects + 0.01) - 0.1]), np.hstack(
        [demand / demand.sum(), common / common.sum()]
    )
