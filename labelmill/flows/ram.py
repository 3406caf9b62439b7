"""RAM's training (arXiv 2306.03514): tags and captions -> label queries -> a tagger with a threshold for each tag."""

from labelmill.flows.steps import declared_flow, training_steps
from labelmill.settings.ram import RamSettings
from labelmill.tasks.ram.planning import models, plan_tagger
from labelmill.tasks.run import FlowRun
from labelmill.tasks.summary import Outcome

__all__ = ["flow", "models"]


@declared_flow("train-ram", RamSettings)
def flow(run: FlowRun[RamSettings]) -> Outcome:
    return training_steps(run, plan_tagger)
