"""RAM's training (arXiv 2306.03514): tags and captions -> label queries -> a tagger with a threshold for each tag."""

from labelmill.flows.runtime.define import declared_flow, training_steps
from labelmill.settings.ram import RamSettings
from labelmill.tasks.run import FlowRun, Outcome
from labelmill.tasks.train.ram.setup import models, plan_tagger  # noqa: F401


@declared_flow("train-ram")
def flow(run: FlowRun[RamSettings]) -> Outcome:
    return training_steps(run, plan_tagger)
