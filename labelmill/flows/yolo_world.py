"""YOLO-World's training (arXiv 2401.17270): boxes with texts -> mosaics and vocabularies -> a detector."""

from labelmill.flows.steps import declared_flow, training_steps
from labelmill.settings.yolo_world import YoloWorldSettings
from labelmill.tasks.run import FlowRun
from labelmill.tasks.summary import Outcome
from labelmill.tasks.yolo_world.planning import models, plan_detector

__all__ = ["flow", "models"]


@declared_flow("train-yolo-world", YoloWorldSettings)
def flow(run: FlowRun[YoloWorldSettings]) -> Outcome:
    return training_steps(run, plan_detector)
