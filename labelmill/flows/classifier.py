"""Training on relabelled images (arXiv 2603.05729): soft labels -> crops and mixes -> a multi-label classifier."""

from labelmill.flows.runtime.define import declared_flow, training_steps
from labelmill.settings.classifier import ClassifierSettings
from labelmill.tasks.run import FlowRun, Outcome
from labelmill.tasks.train.classifier.setup import models, plan_classifier  # noqa: F401


@declared_flow("train-classifier")
def flow(run: FlowRun[ClassifierSettings]) -> Outcome:
    return training_steps(run, plan_classifier)
