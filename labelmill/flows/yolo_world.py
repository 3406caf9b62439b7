"""YOLO-World's training (arXiv 2401.17270): boxes with texts -> mosaics and vocabularies -> a detector."""

from labelmill.flows.runtime.define import declared_flow, training_steps
from labelmill.settings.yolo_world import YoloWorldSettings
from labelmill.tasks.run import FlowRun, Outcome
from labelmill.tasks.train.yolo_world.setup import models, plan_detector  # noqa: F401


@declared_flow("train-yolo-world")
def flow(run: FlowRun[YoloWorldSettings]) -> Outcome:
    return training_steps(run, plan_detector)
