"""Multi-label ImageNet (arXiv 2603.05729): images -> masks -> teacher -> labeler -> soft labels."""

from labelmill.flows.steps import declared_flow, stage_step, step
from labelmill.settings.relabel import RelabelSettings
from labelmill.tasks.publishing import publish
from labelmill.tasks.relabel.decide import relabel_decider
from labelmill.tasks.relabel.fitting import TITLE, fit_labeler
from labelmill.tasks.relabel.method import models, plan_relabelling
from labelmill.tasks.relabel.naming import NameMasks
from labelmill.tasks.run import Run
from labelmill.tasks.summary import Summary

__all__ = ["flow", "models"]


@declared_flow("relabel-imagenet", RelabelSettings)
def flow(run: Run[RelabelSettings]) -> Summary:
    method = step("Plan", plan_relabelling)(run)
    regions = stage_step(run, method.regions)
    taught = stage_step(run, method.teacher, regions)
    scored = stage_step(run, method.scorer, regions)
    labeler = step(TITLE, fit_labeler)(run, method, regions, taught, scored)
    named = stage_step(run, NameMasks(labeler, method.calibration), regions, taught, scored)
    decider = relabel_decider(run, method.classes, regions, taught, scored, named)
    return step("Decide and publish", publish)(run, decider)
