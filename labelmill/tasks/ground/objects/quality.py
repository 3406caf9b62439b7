"""What the held-out examples say of the dataset."""

from collections.abc import Sequence

import numpy as np

from labelmill.storage.dataset.index import Quality
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.thresholds import Counts
from labelmill.tasks.metrics.intervals import ratio_interval

_ENOUGH_OBJECTS, _GOOD_F1 = 10, 0.7


def quality_of(counts: Counts, classes: Sequence[ListedClass], by_hand: bool) -> Quality:
    right, boxes, objects = (table.sum(1) for table in counts)
    basis = f"Cross-validation on {len(right):,} example images with {int(objects.sum()):,} objects"
    basis += "" if by_hand else ", which a model labelled"
    basis += ", per object at IoU 0.5, with 90% intervals. It holds for images like the examples."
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
