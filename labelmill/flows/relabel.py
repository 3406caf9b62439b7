"""Multi-label ImageNet (arXiv 2603.05729): images -> masks -> teacher -> labeler -> soft labels."""

from labelmill.flows.runtime.define import declared_flow, stage_step, step
from labelmill.settings.relabel import RelabelSettings
from labelmill.tasks.pipeline.publish import publish
from labelmill.tasks.pipeline.summary import Summary
from labelmill.tasks.relabel.decide import relabel_decider
from labelmill.tasks.relabel.fit_labeler import FIT_LABELER, fit_labeler
from labelmill.tasks.relabel.names import NameMasks
from labelmill.tasks.relabel.regions import FindRegions
from labelmill.tasks.relabel.scorer import AskScorer
from labelmill.tasks.relabel.setup import models, plan_relabelling  # noqa: F401
from labelmill.tasks.relabel.teacher import AskClassifier
from labelmill.tasks.run import Run


@declared_flow("relabel-imagenet", FindRegions, AskClassifier, AskScorer, NameMasks)
def flow(run: Run[RelabelSettings]) -> Summary:
    setup = step("Plan", plan_relabelling)(run)
    regions = stage_step(run, setup.regions)
    taught = stage_step(run, setup.teacher, regions)
    scored = stage_step(run, setup.scorer, regions)
    labeler = step(FIT_LABELER, fit_labeler)(run, setup, regions, taught, scored)
    named = stage_step(run, NameMasks(labeler, setup.calibration), regions, taught, scored)
    decider = relabel_decider(run, setup.classes, regions, taught, scored, named)
    return step("Decide and publish", publish)(run, decider)
