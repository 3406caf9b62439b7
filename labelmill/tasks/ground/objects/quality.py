"""What the held-out examples say of the dataset."""

from collections.abc import Sequence

import numpy as np

from labelmill.storage.dataset.index import Quality
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.thresholds import Counts
from labelmill.tasks.metrics.intervals import ratio_interval

_ENOUGH_OBJECTS, _GOOD_F1, _ENOUGH_RANDOM = 10, 0.7, 10
_CHOSEN = "They were chosen to teach, and not at random, so the dataset's may be higher or lower."


def quality_of(
    counts: Counts, classes: Sequence[ListedClass], examples: Sequence[LabelledImage], by_hand: bool
) -> Quality:
    """Once there are enough random examples, those that were chosen to teach are left out."""
    random = np.array([not one.chosen for one in examples[: len(counts.right)]])
    unbiased = random.all() or random.sum() >= _ENOUGH_RANDOM
    right, boxes, objects = (table[random if unbiased else slice(None)].sum(1) for table in counts)
    basis = f"Cross-validation on {len(right):,} example images with {int(objects.sum()):,} objects"
    basis += "" if by_hand else ", which a model labelled"
    basis += ", per object at IoU 0.5, with 90% intervals. "
    basis += "It holds for images like the examples." if unbiased else _CHOSEN
    return {
        "precision": ratio_interval(right, boxes),
        "recall": ratio_interval(right, objects),
        "f1": ratio_interval(right, (boxes + objects) / 2),
        "basis": basis,
        "needs_examples": _needing_examples(counts, classes),
    }


def _needing_examples(counts: Counts, classes: Sequence[ListedClass]) -> list[str]:
    """The classes with few objects or a low F1. Those with most mistakes come first."""
    right, boxes, objects = (table.sum(0) for table in counts)
    weak = (objects < _ENOUGH_OBJECTS) | (2 * right < _GOOD_F1 * (boxes + objects))
    order = np.argsort(2 * right - boxes - objects, kind="stable")
    return [classes[kind].name for kind in order if weak[kind] and classes[kind].keep]
