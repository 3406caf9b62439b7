"""The whole-dataset model that turns candidates into scores, and its file."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from safetensors import numpy as safetensors

from labelmill.models.objects.candidates import FOLDS, Candidates
from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd, Population
from labelmill.models.objects.selection import KEPT, overlaps, suppress
from labelmill.models.objects.trust import NMS_IOU, Trust
from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.logistic import sigmoid
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.metrics.objects import IGNORED

FLOOR = 0.05
_CHOSEN_WEIGHT = 0.1  # such an image teaches the head, but says little of how far to trust it on ordinary ones


class Scored(NamedTuple):
    """The boxes of one image, best first."""

    corners: np.ndarray  # as fractions
    classes: np.ndarray
    scores: np.ndarray

    def take(self, chosen: np.ndarray) -> Scored:
        return Scored(*(field[chosen] for field in self))

    def fused(self) -> Scored:
        """Each box as the mean of those on its object, so that the names' and the head's correct each other."""
        votes = (overlaps(self.corners) > NMS_IOU) * (self.classes[:, None] == self.classes) * self.scores
        votes += 1e-6 * np.eye(len(votes))
        return self._replace(corners=votes @ self.corners / votes.sum(1, keepdims=True))

    def distinct(self, nms_iou: float) -> Scored:
        return self.take(suppress(self.corners, self.classes, nms_iou) == KEPT)


class Scoring(NamedTuple):
    naming: Naming
    trust: Trust | None

    def __call__(self, crowd: Crowd, floor: float = FLOOR) -> list[Scored]:
        found = crowd.candidates
        if self.trust:
            logits = self.trust.logits(self.naming, crowd)
        else:
            logits = self.naming.logits(self.naming.inputs(crowd), self.naming.findable()[found.classes])
        every = Scored(found.corners, found.classes, sigmoid(logits).round(4))
        likely = (own[every.scores[own] >= floor] for own in crowd.by_image())
        images = [every.take(own[np.argsort(-every.scores[own], kind="stable")]) for own in likely]
        return list(map(Scored.fused, images)) if self.trust else images


class Fit(NamedTuple):
    scoring: Scoring
    sample: list[Scored]
    held_out: list[Scored]  # of the first examples, each by a fit that has not seen its labels

    @classmethod
    def of(
        cls,
        weights: dict[str, Logistic],
        classes: int,
        sample: Crowd,
        examples: Sequence[LabelledImage] = (),
        candidates: Sequence[Candidates] = (),
    ) -> Fit:
        """`candidates` are the examples', from heads that have not seen them."""
        names = Naming.fit(weights, sample, classes)
        fit = cls.to_examples(names, examples, candidates) if candidates else cls(Scoring(names, None), [], [])
        return fit._replace(sample=fit.scoring(sample))

    @classmethod
    def to_examples(cls, names: Naming, examples: Sequence[LabelledImage], candidates: Sequence[Candidates]) -> Fit:
        """A fit without a sample."""
        examples, classes = examples[: len(candidates)], len(examples[0].known)
        crowd = Crowd.of(candidates, [one.checksum for one in examples])
        counts = np.array([one.objects.counts(classes) * one.known for one in examples])
        right, folds = judge(names, crowd, examples), np.arange(len(examples)) % FOLDS
        weights = np.array([_CHOSEN_WEIGHT if one.chosen else 1 for one in examples])[crowd.images]

        def fitted_without(fold: int) -> Scoring:
            seen = np.where(folds[crowd.images] == fold, IGNORED, right)
            return Scoring(names, Trust.fit(names, crowd, seen, counts[folds != fold].sum(0), weights))

        by_fold = {fold: fitted_without(fold)(crowd) for fold in set(folds.tolist())}
        return cls(fitted_without(-1), [], [by_fold[fold][number] for number, fold in enumerate(folds.tolist())])

    def to_bytes(self) -> bytes:
        names, population = self.scoring.naming, self.scoring.naming.population._asdict()
        parts = {"traits": population.pop("traits"), "population": population}
        parts["trust"] = self.scoring.trust._asdict() if self.scoring.trust else {}
        for part, images in (("sample", self.sample), ("held_out", self.held_out)):
            parts[part] = dict(zip(Scored._fields, map(np.concatenate, zip(*images))))
            parts[part]["ends"] = np.cumsum([len(one.scores) for one in images], dtype=int)
        arrays = {f"{part}.{name}": one.copy() for part, own in parts.items() for name, one in own.items()}
        return safetensors.save(arrays | {"weights": np.frombuffer(json.dumps(names.weights).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Fit:
        arrays = safetensors.load(data)

        def part(prefix: str) -> dict[str, np.ndarray]:
            return {name.partition(".")[2]: one for name, one in arrays.items() if name.startswith(f"{prefix}.")}

        def images(own: dict[str, np.ndarray]) -> list[Scored]:
            ends = own.pop("ends")
            return [Scored(**own).take(np.arange(start, end)) for start, end in zip([0, *ends], ends)]

        names = Naming(json.loads(arrays["weights"].tobytes()), Population(part("traits"), **part("population")))
        scoring = Scoring(names, Trust(**part("trust")) if part("trust") else None)
        return cls(scoring, images(part("sample")), images(part("held_out")))


def judge(names: Naming, crowd: Crowd, examples: Sequence[LabelledImage]) -> np.ndarray:
    """RIGHT, WRONG or IGNORED for each candidate. The names' and the head's are matched apart."""
    found, outcomes = crowd.candidates, np.full(len(crowd.images), IGNORED)
    own = np.where(found.taught, found.named_cues()["logit"], names.logits(names.inputs(crowd), np.ones(1)))
    for places, example in zip(crowd.by_image(), examples):
        for taught in (False, True):
            some = places[(found.taught[places] == taught) & example.known[found.classes[places]]]
            some = some[np.argsort(-own[some], kind="stable")]
            outcomes[some] = example.objects.match(found.corners[some], found.classes[some])
    return outcomes
