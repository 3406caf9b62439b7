"""Fit and measure ground-captions for class lists.

    python -m benchmarks.objects fit DOMAINS DIR        # prints the file for labelmill/models/shared/calibrations
    python -m benchmarks.objects measure DOMAINS DIR    # each domain, with a calibration that was fitted on the others

DOMAINS holds a folder for each domain. DIR keeps encodings and candidates, so empty it when the models' code changes.
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.objects.calibrate import calibrate
from benchmarks.objects.domains import MODELS, Domain
from benchmarks.objects.trials import prepare, trials_of
from labelmill.models.objects import trust
from labelmill.models.shared.calibration import nearest_calibration
from labelmill.settings.ground import NMS_IOU
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.conclude import unfound_classes
from labelmill.tasks.ground.objects.decide import ObjectRules
from labelmill.tasks.ground.objects.quality import quality_of
from labelmill.tasks.ground.objects.scoring import Fit
from labelmill.tasks.ground.objects.thresholds import choose_thresholds
from labelmill.tasks.metrics.objects import IGNORED


class Result(NamedTuple):
    f1: float
    precision: float
    recall: float
    boxes: np.ndarray  # per class
    interval: list | None  # of the F1, as the dataset would give it
    can_see: bool
    empty: np.ndarray  # per image: whether it is published as empty, and whether it is


def result_of(trial, weights, precision=None):
    (crowd, held_out, _), classes = trial.found, list(map(ListedClass.named, trial.words))
    fit, nms_iou = (
        Fit.of(weights, len(classes), crowd, trial.examples, held_out),
        trust.NMS_IOU if held_out else NMS_IOU,
    )
    choice = choose_thresholds(fit, classes, trial.examples, None, precision, nms_iou)
    rules = ObjectRules(classes, choice.thresholds, nms_iou, not all(unfound_classes(fit)), {}, True)
    right, boxes, empty = 0, np.zeros(len(classes)), []
    for found, image in zip(fit.sample, trial.labelled):
        row = dict(zip(("boxes", "classes", "scores"), found)) | {"checksum": 0, "width": 1e4, "height": 1e4}
        verdict = rules(image.sample, row)
        corners, kinds = (np.array([one[name] for one in verdict.regions], int) for name in ("box", "index"))
        outcomes = image.objects.match(corners.reshape(-1, 4) / 1e4, kinds)
        right, boxes = right + (outcomes == 1).sum(), boxes + np.bincount(kinds, outcomes != IGNORED, len(classes))
        empty.append((not verdict.regions and not verdict.reason, not len(image.objects.classes)))
    total, objects = boxes.sum(), trial.objects.sum()
    interval = quality_of(choice.held_out, classes, trial.examples, True)["f1"] if held_out else None
    figures = 2 * right / max(1, total + objects), right / max(1, total), right / max(1, objects)
    return Result(*figures, boxes, interval, rules.can_see, np.array(empty))


def measure(name, own, weights):
    names, lines = result_of(own["names"][0], weights), []
    verdict = f"{names.f1:.3f}" if names.can_see else f"says that it cannot ({names.f1:.3f})"
    lines.append(f"{name}, {len(own['names'][0].images)} images, tiles {own['names'][0].found[2]}. Names: {verdict}")
    for count in (10, 30):
        found, strict = ([result_of(trial, weights, aim) for trial in own[count]] for aim in (None, 0.95))
        held = sum(one.interval[0] <= one.f1 <= one.interval[2] for one in found)
        each = ", ".join(f"{one.f1:.3f} in {one.interval[0]:.2f}-{one.interval[2]:.2f}" for one in found)
        width = np.mean([one.interval[2] - one.interval[0] for one in found])
        lines.append(
            f"  {count} examples: {np.mean([one.f1 for one in found]):.3f} ({each}); {held} held, {width:.2f} wide"
        )
        pairs = ", ".join(f"{one.precision:.2f} at {one.recall:.2f}" for one in strict)
        lines.append(
            f"    tiles {[trial.found[2] for trial in own[count]]}; decide.precision=0.95 gives {pairs} recall"
        )
    rates = {
        word: boxes / len(trial.images)
        for trial in own["absent"]
        for word, boxes in zip(trial.words, result_of(trial, weights).boxes)
        if word in trial.domain.absent
    }
    over = {word: round(float(rate), 2) for word, rate in rates.items() if rate >= 1 / 50}
    lines.append(f"  Of {len(rates)} absent classes, these get a box in 50 images or more: {over}")
    said, true = np.vstack([result_of(trial, weights).empty for trial in own["parts"]]).T
    lines.append(f"  Parts of the list: {(said & true).sum()} of {said.sum()} 'empty' images are; {true.sum()} in all")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["fit", "measure"])
    parser.add_argument("domains", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--images", type=int, default=160, help="of each domain")
    parser.add_argument("--shipped", action="store_true", help="measure with the calibration that labelmill has")
    arguments = parser.parse_args()
    folders = sorted(
        path.parent for path in arguments.domains.glob("*/instances.json") if path.with_name("classes.txt").exists()
    )
    domains = {folder.name: trials_of(Domain(folder, arguments.scratch, arguments.images)) for folder in folders}
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(prepare, [[trial for some in own.values() for trial in some] for own in domains.values()]))
    if arguments.command == "fit":
        method = (
            "python -m benchmarks.objects fit: logistic regressions on each domain's list, on parts of it, on absent "
            "classes, and on heads from 10 and 30 of its images. `legible` is set by hand."
        )
        origin = f"{len(domains)} domains ({', '.join(domains)})"
        described = {"flow": "ground-captions", "models": MODELS, "fitted_on": origin, "method": method}
        print(json.dumps(described | {"weights": calibrate(list(domains.values()))}, indent=2))
        return
    for name, own in domains.items():
        others = [trials for other, trials in domains.items() if other != name]
        weights = nearest_calibration("ground-captions", MODELS).weights if arguments.shipped else calibrate(others)
        print(measure(name, own, weights), flush=True)


if __name__ == "__main__":
    main()
