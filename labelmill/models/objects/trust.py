"""How far to trust the names' candidates and the head's, class by class. Held-out examples decide."""

from typing import NamedTuple

import numpy as np

from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd
from labelmill.models.objects.selection import overlaps
from labelmill.models.shared.logistic import Inputs, fit_weights, sigmoid, weigh

NMS_IOU = 0.35
_HALF_TRUST = 8  # objects of a class, at which the head's opinion of a named box counts half
# How far the examples may move each weight from its prior, as a standard deviation. Named boxes, then taught ones.
_SPREADS = (
    {"one": 1.0, "prior": 0.2, "head_says": 0.2, "head_agrees": 0.4, "head_differs": 3.0},
    {"one": 0.7, "prior": 0.2, "head": 0.15, "agreement": 0.2, "other_logit": 0.1, "likeness": 2.0, "support": 0.3}
    | {"size": 0.3, "overlaps_better": 1.0, "inside_better": 0.5, "trails_image": 0.2, "beats_bank": 0.1}
    | {"resembles_better": 1.0, "blends_in": 1.0},
)
_CLASS_SPREAD = 0.5


def evidence(naming: Naming, crowd: Crowd, shown: np.ndarray) -> dict[str, np.ndarray]:
    """What each candidate is judged by. `shown` has the number of each class's objects in the examples."""
    found, inputs = crowd.candidates, naming.inputs(crowd)
    named = naming.logits(inputs, np.where(shown > 0, 1, naming.findable())[found.classes])
    head = np.where(found.taught, inputs["logit"], inputs["other_logit"]).clip(-10, 6)
    own, objects = np.where(found.taught, head, named), shown[found.classes]
    agreement, difference, other_class = _between_sources(crowd, sigmoid(own))
    agreement, trust = np.log(agreement + 0.02), objects / (objects + _HALF_TRUST)
    inputs |= {"own": own, "head": head, "agreement": agreement, "other_class": other_class}
    inputs |= {"head_says": (head + 4).clip(-4) * trust, "head_agrees": (agreement + 2) * trust}
    inputs |= {"head_differs": difference * trust, "objects": np.log1p(objects), "one": np.ones(len(own))}
    prior = np.where(found.taught, weigh(naming.weights["taught"], inputs), named)
    return inputs | {"prior": prior + 1}  # about 0 at the threshold, so that its weight leaves that where it is


def _between_sources(crowd: Crowd, chances: np.ndarray) -> np.ndarray:
    """The other source's chance for nearly this box, for another box on this object, and for another class here."""
    found, measures = crowd.candidates, np.zeros((3, len(chances)))
    for own in crowd.by_image():
        ious = overlaps(found.corners[own]) * (found.taught[own, None] != found.taught[own])
        same = found.classes[own, None] == found.classes[own]
        near, beside = ((ious - 0.3) / 0.5).clip(0, 1), (ious > 0.15) * ((0.7 - ious) / 0.3).clip(0, 1)
        measures[:, own] = (np.stack([same * near, same * beside, ~same * (ious > 0.5)]) * chances[own]).max(
            2, initial=0
        )
    return measures


class Trust(NamedTuple):
    shown: np.ndarray  # [C]
    named: np.ndarray  # what is added to the prior's weights, and then each class's own offset
    taught: np.ndarray

    @classmethod
    def fit(cls, naming: Naming, examples: Crowd, right: np.ndarray, shown: np.ndarray, counts: np.ndarray) -> "Trust":
        """`right` is 1 or 0 for each candidate, or negative where nobody knows, and `counts` how much it counts."""
        inputs, fitted = evidence(naming, examples, shown), []
        for taught, spreads in enumerate(_SPREADS):
            rows = (examples.candidates.taught == taught) & (right >= 0)
            classes, places = np.unique(examples.candidates.classes[rows], return_inverse=True)
            features = np.hstack([_features(inputs, spreads)[rows], places[:, None] == range(len(classes))])
            priors = np.array([*spreads.values(), *[_CLASS_SPREAD] * len(classes)])
            weights = np.zeros(len(spreads) + len(shown))
            found = fit_weights(features, right[rows], priors, inputs["prior"][rows] - 1, counts[rows])
            weights[[*range(len(spreads)), *classes + len(spreads)]] = found
            fitted.append(weights)
        return cls(shown, *fitted)

    def logits(self, naming: Naming, crowd: Crowd) -> np.ndarray:
        inputs, found = evidence(naming, crowd, self.shown), crowd.candidates
        named, taught = (
            _features(inputs, spreads) @ weights[: len(spreads)] + weights[len(spreads) + found.classes]
            for spreads, weights in zip(_SPREADS, (self.named, self.taught))
        )
        return inputs["prior"] - 1 + np.where(found.taught, taught, named)


def _features(inputs: Inputs, spreads: dict[str, float]) -> np.ndarray:
    """What the examples say of some classes is not carried over to those that they do not show."""
    return np.stack([inputs[name] for name in spreads], 1) * (inputs["objects"] > 0)[:, None]
