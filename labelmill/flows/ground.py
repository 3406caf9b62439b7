"""YOLO-World's labelling (arXiv 2401.17270): caption -> phrases -> boxes -> image-text scores -> filters."""

from labelmill.flows.steps import declared_flow, stage_step, step
from labelmill.settings.ground import GroundSettings
from labelmill.tasks.ground.decide import ground_decider
from labelmill.tasks.ground.method import collect_phrases, models, plan_grounding
from labelmill.tasks.publishing import publish
from labelmill.tasks.run import Run
from labelmill.tasks.summary import Summary

__all__ = ["flow", "models"]


@declared_flow("ground-captions", GroundSettings)
def flow(run: Run[GroundSettings]) -> Summary:
    method = step("Plan", plan_grounding)(run)
    phrases = stage_step(run, method.parsing)
    boxes = stage_step(run, method.finding, phrases)
    scores = stage_step(run, method.scoring, phrases, boxes)
    classes = step("Collect the phrases", collect_phrases)(run, method.queries, phrases)
    return step("Decide and publish", publish)(run, ground_decider(method, classes, phrases, boxes, scores))
