"""Turn the settings for a class list into its models and its examples. Everything is checked here, before any work."""

import math
from dataclasses import dataclass

from labelmill.errors import LabelmillError
from labelmill.models.objects import naming, trust
from labelmill.models.shared.calibration import Logistic, nearest_calibration
from labelmill.settings.ground import NMS_IOU, GroundSettings
from labelmill.tasks.ground.grounders import OWL, ChosenGrounder, get_grounder
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import Examples, read_examples
from labelmill.tasks.ground.objects.find import Networks
from labelmill.tasks.pipeline.plan import Survey, make_plan
from labelmill.tasks.run import Run

_BACKBONES = ("vit", "dinov2", "dinov2_with_registers", "dinov3_vit")
_STEEPNESS = 2  # of the score, against the confidence of a grounder that has no calibration


@dataclass
class ObjectSetup:
    classes: list[ListedClass]
    examples: Examples | None
    networks: Networks
    weights: dict[str, Logistic]
    nms_iou: float


def plan_objects(run: Run[GroundSettings], found: Survey, classes: list[ListedClass] | None) -> ObjectSetup:
    settings, decide, examples = run.settings, run.settings.decide, None
    unused = {
        "decide.relabel": decide.relabel,
        "decide.relative": decide.relative,
        "scorer.crops": settings.scorer.crops,
    }
    if names := [name for name, value in unused.items() if value]:
        run.note(f"A class list does not use {' or '.join(names)}, unless decide.formulas is set.")
    if settings.examples.path:
        with run.timed("Read the examples"):
            examples = read_examples(run, classes, found.samples)
        classes = examples.classes
    assert classes
    with run.timed("Get the models"):
        grounder, scorer = get_grounder(run, settings.grounder.model), run.weights(settings.scorer.model).as_scorer()
        if (backbone := run.weights(settings.features.model)).config().get("model_type") not in _BACKBONES:
            raise LabelmillError(f"features.model must be DINO, DINOv2 or DINOv3, and {backbone.name} is not.")
    make_plan(run, found)
    models = [grounder.weights.name, scorer.name, backbone.name]
    calibration = nearest_calibration(run.flow, models)
    weights, run.basis = calibration.weights, calibration.basis(models)
    if grounder.family is not OWL or not scorer.pools_by_attention():
        weights = weights | _by_confidence(grounder)
        run.basis = "Scores follow the grounder's own confidences, which labelmill has not calibrated."
    if examples:
        run.basis = "Scores are calibrated on the examples."
    prompts = [one.prompts for one in classes]
    networks = Networks(grounder.weights, grounder.kind, scorer, backbone, prompts, settings.run.precision)
    usual_iou = trust.NMS_IOU if examples else NMS_IOU
    return ObjectSetup(classes, examples, networks, weights, usual_iou if decide.nms_iou is None else decide.nms_iou)


def _by_confidence(grounder: ChosenGrounder) -> dict[str, Logistic]:
    """Weights that put our threshold at the grounder's usual operating point."""
    ours, usual = (math.log(chance / (1 - chance)) for chance in (naming.THRESHOLD, grounder.family.confidence))
    alone = {"logit": _STEEPNESS, "bias": ours - _STEEPNESS * usual}
    return {"alone": alone, "in_dataset": {"alone": 1, "bias": 0}, "present": {"bias": 20}, "legible": {"bias": 20}}
