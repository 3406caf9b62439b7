"""RAM's data engine (arXiv 2306.03514): captions -> tags -> more tags -> regions -> clusters -> cleaned tags."""

from labelmill.flows.steps import declared_flow, stage_step, step
from labelmill.settings.tags import TagSettings
from labelmill.tasks.publishing import publish
from labelmill.tasks.run import Run
from labelmill.tasks.summary import Summary
from labelmill.tasks.tags import clustering, counting
from labelmill.tasks.tags.decide import tag_decider
from labelmill.tasks.tags.method import models, plan_tagging

__all__ = ["flow", "models"]


@declared_flow("tag-images", TagSettings)
def flow(run: Run[TagSettings]) -> Summary:
    method = step("Plan", plan_tagging)(run)
    terms = stage_step(run, method.parsing)
    vocabulary = step(counting.TITLE, counting.make_vocabulary)(run, method, terms)
    stages = method.stages(vocabulary)
    tags = stage_step(run, stages.tagging, terms)
    boxes = stage_step(run, stages.finding, tags)
    checked = stage_step(run, stages.checking, tags, boxes)
    clusters = step(clustering.TITLE, clustering.fit_clusters)(run, list(stages), checked) if checked else None
    outliers = stage_step(run, clustering.MarkOutliers(clusters) if clusters else None, checked)
    return step("Decide and publish", publish)(run, tag_decider(method, vocabulary, tags, boxes, checked, outliers))
