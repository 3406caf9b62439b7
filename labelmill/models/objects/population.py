"""What a sample of the dataset says of each class: how sure its boxes get, how large they are, and how they look."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelmill.models.objects.candidates import Candidates
from labelmill.models.shared.logistic import Inputs, sigmoid

# Images fall into groups by their checksum, and are compared with the other groups: never with themselves.
GROUPS = 4
_TYPICAL = ("logit", "beats_bank", "size")
_SHARPNESS = 2  # a candidate counts by this power of its chance, so that the surest speak for their class
_NO_LOGIT = -10.0  # of a class without a candidate
_WHITENING_FLOOR = 0.5  # of the mean variance


class Crowd(NamedTuple):
    """The candidates of several images."""

    candidates: Candidates
    images: np.ndarray  # each candidate's
    checksums: np.ndarray  # each image's

    @classmethod
    def of(cls, images: Sequence[Candidates], checksums: Sequence[int]) -> "Crowd":
        numbers = np.repeat(range(len(images)), [len(one.classes) for one in images]).astype(int)
        return cls(Candidates.joined(images), numbers, np.array(checksums, np.int64))

    def take(self, chosen: np.ndarray) -> "Crowd":
        return Crowd(self.candidates.take(chosen), self.images[chosen], self.checksums)

    def by_image(self) -> list[np.ndarray]:
        """The places of each image's candidates."""
        return np.split(np.arange(len(self.images)), np.searchsorted(self.images, range(1, len(self.checksums))))

    def groups(self) -> np.ndarray:
        return self.checksums[self.images] % GROUPS


class Population(NamedTuple):
    traits: dict[str, np.ndarray]  # [C] each
    centre: np.ndarray  # [A], of all candidates' appearance
    whitening: np.ndarray  # [A, A]
    prototypes: np.ndarray  # [GROUPS, C, A]: a unit vector, shortened if few boxes gave it

    @classmethod
    def fit(cls, crowd: Crowd, logits: np.ndarray, classes: int) -> "Population":
        """`logits` say how likely each candidate is by its own cues."""
        from scipy import sparse

        found, chances, groups = crowd.candidates, sigmoid(logits), crowd.groups()
        weights = chances**_SHARPNESS + 1e-10

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(found.classes, weights * values, classes) / mass

        mass, cues = np.bincount(found.classes, weights, classes) + 1e-12, found.named_cues()
        traits = {f"typical_{name}": mean(cues[name]) for name in _TYPICAL}
        traits["size_spread"] = np.sqrt((mean(cues["size"] ** 2) - traits["typical_size"] ** 2).clip(0) + 0.1)
        traits["level"] = mean(logits)
        traits["typical_logit"][np.bincount(found.classes, minlength=classes) == 0] = _NO_LOGIT
        sure = np.bincount(found.classes, sigmoid(2 * cues["logit"] + 1), classes)
        traits["density"] = np.log(sure / max(1, len(crowd.checksums)) + 0.02)

        appearance = found.appearance.astype(np.float32)
        centre = appearance.sum(0) / max(1, len(appearance))
        appearance -= centre
        variances, axes = np.linalg.eigh((appearance.T @ appearance).astype(float) / max(1, len(appearance)))
        whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR * variances.mean() + 1e-3) @ axes.T).astype(np.float32)
        cells = groups * classes + found.classes
        members = sparse.csr_array((weights, (cells, range(len(cells)))), (GROUPS * classes, len(cells)))

        def of_other_groups(sums: np.ndarray) -> np.ndarray:
            sums = sums.reshape(GROUPS, classes, -1)
            return np.stack([np.delete(sums, group, 0).sum(0) for group in range(GROUPS)])

        sums = of_other_groups(members @ unit(appearance @ whitening))
        count = of_other_groups(members.sum(1)) ** 2 / (of_other_groups(members @ weights) + 1e-24)
        prototypes = (unit(sums) * count / (count + 2)).astype(np.float32)
        return cls(traits, centre, whitening, prototypes)

    def describe(self, crowd: Crowd) -> Inputs:
        """Each candidate's class, and how well it fits that."""
        found = crowd.candidates
        inputs = {name: values[found.classes] for name, values in self.traits.items()}
        inputs["likeness"], inputs["likeness_trails"] = self._likeness(crowd)
        oddness = (found.named_cues()["size"] - inputs["typical_size"]) / inputs["size_spread"]
        # A class whose boxes are all unsure is lifted, but only so far: beyond that they are mostly wrong.
        return inputs | {"too_large": oddness.clip(0, 4) ** 2, "level": inputs["level"].clip(-1)}

    def _likeness(self, crowd: Crowd) -> np.ndarray:
        """The cosine with its class's prototype, and how far that lies under the nearest class's."""
        found, groups = crowd.candidates, crowd.groups()
        looks, both = unit((found.appearance - self.centre) @ self.whitening), np.zeros((2, len(groups)))
        for group in np.unique(groups):
            for places in np.array_split(members := np.flatnonzero(groups == group), 1 + len(members) // 4096):
                cosines = looks[places] @ self.prototypes[group].T
                own = cosines[range(len(places)), found.classes[places]]
                both[:, places] = own, own - cosines.max(1)
        return both


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)
