"""YOLO-World's labelling (arXiv 2401.17270): caption -> phrases -> boxes -> image-text scores -> filters."""

from labelmill.flows.runtime.define import declared_flow, stage_step, step
from labelmill.settings.ground import GroundSettings
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.decide import ground_decider
from labelmill.tasks.ground.phrases import ParseCaptions
from labelmill.tasks.ground.scores import ScoreBoxes
from labelmill.tasks.ground.setup import collect_phrases, models, plan_grounding  # noqa: F401
from labelmill.tasks.pipeline.publish import publish
from labelmill.tasks.pipeline.summary import Summary
from labelmill.tasks.run import Run


@declared_flow("ground-captions", ParseCaptions, FindBoxes, ScoreBoxes)
def flow(run: Run[GroundSettings]) -> Summary:
    setup = step("Plan", plan_grounding)(run)
    phrases = stage_step(run, setup.parsing)
    boxes = stage_step(run, setup.finding, phrases)
    scores = stage_step(run, setup.scoring, phrases, boxes)
    classes = step("Collect the phrases", collect_phrases)(run, setup.queries, phrases)
    return step("Decide and publish", publish)(run, ground_decider(setup, classes, phrases, boxes, scores))
