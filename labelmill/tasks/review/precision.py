"""The precision that a person's answers show."""

from typing import NamedTuple

import numpy as np

from labelmill.storage.answers import Answers
from labelmill.storage.dataset.index import Quality
from labelmill.tasks.metrics.intervals import ratio_interval
from labelmill.tasks.review.draws import Drawn, Draws

FEWEST_ANSWERS = 10
_MOST_UNANSWERED = 1 / 3
_USUAL_WIDTH = 1.3  # of the interval, times the root of the number of answers
_BETTER_THAN_EXAMPLES = 30


class Precision(NamedTuple):
    interval: list[float]  # low, estimate, high
    answers: int
    unanswered: int  # labels of the same sample


def measure_precision(draws: Draws, labels: list[Drawn], answers: Answers) -> Precision | None:
    """From the first of `labels`, which are in random order. Answers about later ones were chosen, and do not count.

    A label among the first that has no answer counts as wrong for the low end, and as right for the high one.
    """
    said = [draws.answer(label, answers) for label in labels]
    answered = np.cumsum([one is not None for one in said])
    gaps = 1 - answered / np.arange(1, len(said) + 1)
    usable = (answered >= FEWEST_ANSWERS) & (gaps <= _MOST_UNANSWERED)
    if not usable.any():
        return None
    last = int(np.where(usable, gaps + _USUAL_WIDTH / np.sqrt(answered.clip(1)), np.inf).argmin())
    ids, right = zip(*((label.image.id, one.right) for label, one in zip(labels[: last + 1], said) if one))
    images = np.unique(ids, return_inverse=True)[1]
    interval = ratio_interval(np.bincount(images, right), np.bincount(images))
    assert interval
    low, estimate, high = interval
    ends = (low * (1 - gaps[last]), estimate, high * (1 - gaps[last]) + gaps[last])
    return Precision([round(float(end), 4) for end in ends], len(ids), last + 1 - len(ids))


def class_precisions(draws: Draws, answers: Answers) -> dict[str, Precision]:
    """Of the classes that have enough answers."""
    asked = sorted({answer.name for image in answers.images for answer in image.answers} & draws.by_class.keys())
    return {name: found for name in asked if (found := measure_precision(draws, draws.by_class[name], answers))}


def with_precision(quality: Quality | None, draws: Draws, answers: Answers) -> Quality | None:
    """Add what the answers show to what any examples do."""
    overall, classes = measure_precision(draws, draws.random, answers), class_precisions(draws, answers)
    if not (overall or classes):
        return quality
    found = quality.copy() if quality else Quality(precision=None, recall=None, f1=None, basis="", needs_examples=[])
    found["class_precision"] = {name: one.interval for name, one in classes.items()}
    kind = "boxes" if draws.per_box else "labels"
    if overall and (not quality or overall.answers >= _BETTER_THAN_EXAMPLES):
        found["precision"] = overall.interval
        basis = f"The precision is from answers about {overall.answers:,} random {kind} that the models made"
        basis += ", with a 90% interval"
        basis += f" that allows for {overall.unanswered:,} more without an answer." if overall.unanswered else "."
    else:
        basis = f"The precision of single classes is from answers about their random {kind}."
    found["basis"] = f"{found['basis']} {basis}".strip()
    return found
