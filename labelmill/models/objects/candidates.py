"""What is stored of an image: the boxes that might be objects, each with one class and the evidence for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CUES = (
    "logit",  # of the detector for the class's name, or of the head that examples taught
    "other_logit",  # of the other of those two
    "trails_image",  # how far it lies under the image's best of its class
    "trails_class",  # how far it lies under the best class for its box
    "leads_class",
    "support",  # from proposals of nearly the same box
    "overlaps_better",  # a better candidate of its class, by IoU
    "inside_better",
    "holds_better",
    "inside_worse",
    "holds_worse",  # a box round a group holds several
    "beats_bank",  # the scorer's margin over unrelated phrases
    "beats_classes",
    "blends_in",  # how like its surroundings it is
    "resembles_better",  # a better candidate of its class elsewhere in the image
    "size",  # the logarithm of its side, as a fraction of the image's
)
APPEARANCE = 192  # numbers for each candidate
FOLDS = 5  # example number n is held out with the others of its n % FOLDS


class Candidates(NamedTuple):
    corners: np.ndarray  # float32 [N, 4], as fractions
    classes: np.ndarray  # int32
    taught: np.ndarray  # bool: whether the examples' head found it, and not the class's name
    cues: np.ndarray  # float16 [N, len(CUES)]
    appearance: np.ndarray  # int8 [N, APPEARANCE]

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts)))

    def take(self, chosen: np.ndarray) -> "Candidates":
        return Candidates(*(field[chosen] for field in self))

    def named_cues(self) -> dict[str, np.ndarray]:
        """The stored cues, and some that let a linear model bend."""
        cues = dict(zip(CUES, self.cues.astype(np.float32).T))
        size, sureness = cues["size"], cues["logit"] + 2
        bends = {"tiny": (-3 - size).clip(0), "large": (size + 1).clip(0), "sure": sureness.clip(0)}
        return cues | bends | {"sure_and_large": sureness * (size + 2), "first": (cues["trails_image"] == 0) * 1.0}

    def to_bytes(self) -> bytes:
        return np.rec.fromarrays(list(self), _LAYOUT).tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Candidates":
        records = np.frombuffer(data, _LAYOUT)
        return cls(*(records[name] for name in cls._fields))


_LAYOUT = np.dtype(list(zip(Candidates._fields, ("<4f4", "<i4", "?", f"<{len(CUES)}f2", f"{APPEARANCE}i1"))))
