"""Each class's threshold, and how the held-out examples fare at those thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.objects.candidates import FOLDS
from labelmill.models.objects.naming import THRESHOLD
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.scoring import Fit, Scored
from labelmill.tasks.metrics.objects import IGNORED

UNREACHABLE = 1.01
_AIMS = 30
_WITH_EXAMPLES = np.linspace(THRESHOLD, 0.5, 26).round(2)


class Counts(NamedTuple):
    """[images, classes] each."""

    right: np.ndarray
    boxes: np.ndarray
    objects: np.ndarray


class Choice(NamedTuple):
    threshold: float | None  # of the classes that have none of their own
    thresholds: np.ndarray  # [classes]
    held_out: Counts


def choose_thresholds(
    fit: Fit,
    classes: Sequence[ListedClass],
    examples: Sequence[LabelledImage],
    threshold: float | None,
    precision: float | None,
    nms_iou: float,
) -> Choice:
    """Each example is scored at thresholds that were chosen without it."""
    own = np.array([np.nan if one.threshold is None else one.threshold for one in classes])
    kept, held_out = np.array([one.keep for one in classes]), [one.distinct(nms_iou) for one in fit.held_out]
    plain = np.array([threshold] if threshold is not None else _WITH_EXAMPLES if held_out else [THRESHOLD])
    options = _reaching(fit, len(classes), precision, nms_iou) if precision else [*plain[:, None]]
    options = [np.where(np.isnan(own), option, own) for option in options]
    outcomes = [one.objects.match(boxes.corners, boxes.classes) for one, boxes in zip(examples, held_out)]

    def counts(thresholds: np.ndarray) -> np.ndarray:
        found = np.zeros((3, len(held_out), len(classes)))
        for number, (example, boxes, outcome) in enumerate(zip(examples, held_out, outcomes)):
            passing = (boxes.scores >= thresholds[boxes.classes]) & (outcome != IGNORED)
            tallies = [np.bincount(boxes.classes[passing], one, len(classes)) for one in (outcome[passing], None)]
            found[:, number] = np.array([*tallies, example.objects.counts(len(classes))]) * example.known * kept
        return found

    tables, folds = np.array(list(map(counts, options))), np.arange(len(held_out)) % FOLDS

    def chosen_without(fold: int) -> int:
        """The first option that reaches the precision; or else half the F1, where calibrated scores give the best."""
        right, boxes, objects = tables[:, :, folds != fold].sum((2, 3)).T
        return int(np.argmax(right >= precision * boxes if precision else plain * (boxes + objects) >= right))

    best, choices = chosen_without(-1), np.array([chosen_without(fold) for fold in range(FOLDS)])[folds]
    scored = Counts(*tables[choices, :, np.arange(len(folds))].swapaxes(0, 1))
    return Choice(None if precision else float(plain[best]), options[best], scored)


def _reaching(fit: Fit, classes: int, precision: float, nms_iou: float) -> list[np.ndarray]:
    """Ever stricter thresholds, at which the scores of each class's boxes in the sample average `precision` or more."""
    boxes = Scored(*map(np.concatenate, zip(*(one.distinct(nms_iou) for one in fit.sample))))
    aims = 1 - np.geomspace(1 - precision, (1 - precision) / 30, _AIMS)
    options = np.repeat(aims[:, None], classes, 1)  # a box that scores the aim itself is always good enough
    for kind in np.unique(boxes.classes):
        scores = np.sort(boxes.scores[boxes.classes == kind])[::-1]
        enough = (np.cumsum(scores) / np.arange(1, len(scores) + 1) >= aims[:, None]).sum(1)
        options[:, kind] = np.where(enough, np.minimum(scores[enough - 1], aims), aims)
    # However sure the rest are, a box that is probably wrong is not worth adding.
    return [*options.clip(min(0.5, precision)), np.full(classes, UNREACHABLE)]
