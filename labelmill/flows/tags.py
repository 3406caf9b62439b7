"""RAM's data engine (arXiv 2306.03514): captions -> tags -> more tags -> regions -> clusters -> cleaned tags."""

from labelmill.flows.runtime.define import declared_flow, stage_step, step
from labelmill.settings.tags import TagSettings
from labelmill.tasks.ground.boxes import FindBoxes
from labelmill.tasks.pipeline.publish import publish
from labelmill.tasks.pipeline.summary import Summary
from labelmill.tasks.run import Run
from labelmill.tasks.tags.decide import tag_decider
from labelmill.tasks.tags.fit_vocabulary import MAKE_VOCABULARY, make_vocabulary
from labelmill.tasks.tags.generate import ListTags
from labelmill.tasks.tags.outliers import FIT_CLUSTERS, MarkOutliers, fit_clusters
from labelmill.tasks.tags.regions import CheckRegions
from labelmill.tasks.tags.setup import models, plan_tagging  # noqa: F401
from labelmill.tasks.tags.terms import ParseTags


@declared_flow("tag-images", ParseTags, ListTags, FindBoxes, CheckRegions, MarkOutliers)
def flow(run: Run[TagSettings]) -> Summary:
    setup = step("Plan", plan_tagging)(run)
    terms = stage_step(run, setup.parsing)
    vocabulary = step(MAKE_VOCABULARY, make_vocabulary)(run, setup, terms)
    stages = setup.stages(vocabulary)
    tags = stage_step(run, stages.tagging, terms)
    boxes = stage_step(run, stages.finding, tags)
    checked = stage_step(run, stages.checking, tags, boxes)
    clusters = step(FIT_CLUSTERS, fit_clusters)(run, list(stages), checked) if checked else None
    outliers = stage_step(run, MarkOutliers(clusters) if clusters else None, checked)
    return step("Decide and publish", publish)(run, tag_decider(setup, vocabulary, tags, boxes, checked, outliers))
