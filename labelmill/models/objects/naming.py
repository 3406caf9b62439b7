"""How likely each candidate is from its class's name alone: by its own cues, and then within its dataset."""

from typing import NamedTuple

import numpy as np

from labelmill.models.objects.population import Crowd, Population
from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.logistic import Inputs, logit, sigmoid, weigh

THRESHOLD = 0.25
_DOUBT = 3.0  # what a box's logit loses if its class seems absent: it must then convince on its own


class Naming(NamedTuple):
    weights: dict[str, Logistic]  # "alone", "in_dataset", "present", "legible" and "taught"
    population: Population

    @classmethod
    def fit(cls, weights: dict[str, Logistic], sample: Crowd, classes: int) -> "Naming":
        named = sample.take(~sample.candidates.taught)
        return cls(weights, Population.fit(named, weigh(weights["alone"], named.candidates.named_cues()), classes))

    def class_inputs(self) -> Inputs:
        """For each class: whether the scorer confirms its boxes, how many are sure, and how sure the best class is."""
        traits = self.population.traits
        best = np.full_like(traits["density"], traits["typical_logit"].max())
        return {"confirmed": traits["typical_beats_bank"].clip(-3, 3), "density": traits["density"], "best_logit": best}

    def findable(self) -> np.ndarray:
        """For each class, the chance that the dataset has it, and that the detector can make out such images."""
        inputs = self.class_inputs()
        # Sharpened, or a likely class would lose its weaker boxes, and an unlikely one keep its best.
        return sigmoid(2 * weigh(self.weights["present"], inputs)) * sigmoid(weigh(self.weights["legible"], inputs))

    def inputs(self, crowd: Crowd) -> dict[str, np.ndarray]:
        cues = crowd.candidates.named_cues()
        return {**cues, **self.population.describe(crowd), "alone": weigh(self.weights["alone"], cues)}

    def logits(self, inputs: Inputs, findable: np.ndarray) -> np.ndarray:
        """`findable` is that of each candidate's class."""
        within = weigh(self.weights["in_dataset"], inputs)
        doubted = np.minimum(within, inputs["alone"]) - _DOUBT
        return logit(findable * sigmoid(within) + (1 - findable) * sigmoid(doubted))
