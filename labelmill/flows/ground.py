"""YOLO-World's labelling (arXiv 2401.17270): caption -> phrases -> boxes -> image-text scores -> filters.

With a class list: any examples -> candidates -> scores that are fitted to the dataset -> one box for each object.
"""

from labelmill.flows.runtime.define import declared_flow, stage_step, step
from labelmill.settings.ground import GroundSettings
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.ground.decide import ground_decider
from labelmill.tasks.ground.objects.conclude import object_decider
from labelmill.tasks.ground.objects.find import FindObjects
from labelmill.tasks.ground.objects.score import FIT_SCORES, ScoreObjects, fit_scores
from labelmill.tasks.ground.objects.setup import ObjectSetup
from labelmill.tasks.ground.objects.teach import LEARN, learn_from_examples
from labelmill.tasks.ground.objects.tiles import CHOOSE_TILES, choose_tiles
from labelmill.tasks.ground.phrases import ParseCaptions
from labelmill.tasks.ground.scores import ScoreBoxes
from labelmill.tasks.ground.setup import GroundSetup, collect_phrases, models, plan_grounding  # noqa: F401
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.publish import publish
from labelmill.tasks.pipeline.summary import Summary
from labelmill.tasks.run import Run


@declared_flow("ground-captions", ParseCaptions, FindBoxes, ScoreBoxes, FindObjects, ScoreObjects)
def flow(run: Run[GroundSettings]) -> Summary:
    setup = step("Plan", plan_grounding)(run)
    decider = _find_objects(run, setup) if isinstance(setup, ObjectSetup) else _ground_phrases(run, setup)
    return step("Decide and publish", publish)(run, decider)


def _ground_phrases(run: Run[GroundSettings], setup: GroundSetup) -> Decider:
    phrases = stage_step(run, setup.parsing)
    boxes = stage_step(run, setup.finding, phrases)
    scores = stage_step(run, setup.scoring, phrases, boxes)
    classes = step("Collect the phrases", collect_phrases)(run, setup.queries, phrases)
    return ground_decider(setup, classes, phrases, boxes, scores)


def _find_objects(run: Run[GroundSettings], setup: ObjectSetup) -> Decider:
    finding = FindObjects(setup.networks, step(CHOOSE_TILES, choose_tiles)(run, setup.networks, setup.examples))
    if setup.examples:
        finding = step(LEARN, learn_from_examples)(run, finding, setup.examples)
    candidates = stage_step(run, finding)
    assert candidates
    scoring = step(FIT_SCORES, fit_scores)(run, setup, finding, candidates)
    scored = stage_step(run, scoring, candidates)
    return step("Choose the thresholds", object_decider)(run, setup, scoring.fit, finding.tiles, candidates, scored)
