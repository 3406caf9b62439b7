"""Fit the logistic models of a class list's calibration, each on the output of those before it."""

import numpy as np

from labelmill.models.objects import naming
from labelmill.models.objects.naming import Naming
from labelmill.models.objects.trust import evidence
from labelmill.models.shared.logistic import fit_weights, sigmoid, weigh
from labelmill.tasks.ground.objects.scoring import judge
from labelmill.tasks.metrics.objects import IGNORED

IN_DATASET = "alone likeness likeness_trails too_large level"
# Chosen on the one domain whose names fail: a detector that is under 4% sure of every class cannot read the images.
LEGIBLE = {"best_logit": 8, "bias": 25.6}
TAUGHT = (
    "head objects other_logit trails_image trails_class support overlaps_better inside_better holds_better "
    "beats_classes resembles_better agreement other_class"
)
WORKS = 0.15  # the F1 of raw confidences, under which a domain's names are no evidence of what a right box is like
PART_WEIGHT, ABSENT_WEIGHT = 0.3, 2


def regress(names, parts, spread, groups=None):
    """`parts` are inputs, outcomes and weights. Each of the `groups` has an offset of its own, which is dropped."""
    rows = [outcomes != IGNORED for _, outcomes, _ in parts]
    features = np.vstack([np.stack([one[0][name] for name in names], 1)[own] for one, own in zip(parts, rows)])
    right, counts = (
        np.hstack([np.broadcast_to(one[k], own.shape)[own] for one, own in zip(parts, rows)]) for k in (1, 2)
    )
    members = np.repeat(groups or [0] * len(parts), list(map(np.sum, rows)))
    offsets = members[:, None] == np.unique(members) if groups else np.empty((len(right), 0))
    spreads = np.hstack([spread / (features.std(0) + 1e-6), 10, np.ones(offsets.shape[1])])
    found = fit_weights(np.hstack([features, np.ones((len(right), 1)), offsets]), right, spreads, 0, counts)
    return dict(zip([*names, "bias"], found.round(3).tolist()))


def calibrate(domains):
    """`domains` has each domain's trials, by kind."""
    by_logit = {"alone": {"logit": 1, "bias": 0}, "in_dataset": {"alone": 1, "bias": 0}}
    weights = by_logit

    def named(trial):
        return Naming.fit(weights, trial.found[0], len(trial.words))

    def outcomes(trial):
        return judge(named(trial), trial.found[0], trial.labelled)

    def works(trial):
        cues = trial.found[0].candidates.named_cues()
        order = np.argsort(-cues["logit"])
        order = order[cues["trails_class"][order] == 0]  # one class for each box
        found = np.cumsum(outcomes(trial)[order] == 1)
        return (2 * found / (np.arange(1, len(found) + 1) + trial.objects.sum())).max() >= WORKS

    present = [
        (trial, share * 500 / max(200, trial.objects.sum()))
        for own in domains
        if works(own["names"][0])
        for kind, share in (("names", 1), ("parts", PART_WEIGHT))
        for trial in own[kind]
    ]
    cues = [name for name in present[0][0].found[0].candidates.named_cues() if name != "other_logit"]
    for _ in range(2):  # which of two boxes takes an object depends on the weights
        parts = [(trial.found[0].candidates.named_cues(), outcomes(trial), weight) for trial, weight in present]
        weights = weights | {"alone": regress(cues, parts, 1, [trial.domain.name for trial, _ in present])}
    parts = [(named(trial).inputs(trial.found[0]), outcomes(trial), weight) for trial, weight in present]
    weights = weights | {"in_dataset": regress(IN_DATASET.split(), parts, 0.3)}

    def classes_of(trial):
        """Classes with a fifth of their boxes right, against absent ones. One with next to no box does not count."""
        names, crowd = named(trial), trial.found[0]
        passing = sigmoid(weigh(weights["in_dataset"], names.inputs(crowd))) >= naming.THRESHOLD
        tallies = (passing, passing & (outcomes(trial) == 1))
        boxes, right = (np.bincount(crowd.candidates.classes, one, len(trial.words)) for one in tallies)
        rate, absent = boxes / len(trial.images), np.isin(trial.words, trial.domain.absent)
        counts = 3 * rate**0.5 * (rate > 0.015) * np.where(absent, ABSENT_WEIGHT, right >= boxes / 5)
        return names.class_inputs(), 1 - absent, counts

    lists = [trial for trial, _ in present] + [trial for own in domains for trial in own["absent"]]
    weights = weights | {"present": regress(["confirmed", "density"], list(map(classes_of, lists)), 2)}
    weights = weights | {"legible": LEGIBLE, "taught": {"bias": 0}}

    def taught_boxes(trial):
        crowd, shown = trial.found[0], sum(one.objects.counts(len(trial.words)) for one in trial.examples)
        right = np.where(crowd.candidates.taught, outcomes(trial), IGNORED)
        return evidence(named(trial), crowd, shown), right, 100 / trial.objects.sum()

    parts = [taught_boxes(own[count][0]) for own in domains for count in (10, 30)]
    return weights | {"taught": regress(TAUGHT.split(), parts, 0.5)}
