"""Training on relabelled images (arXiv 2603.05729): soft labels -> crops and mixes -> a multi-label classifier."""

from labelmill.flows.steps import declared_flow, training_steps
from labelmill.settings.classifier import ClassifierSettings
from labelmill.tasks.classifier.planning import models, plan_classifier
from labelmill.tasks.run import FlowRun
from labelmill.tasks.summary import Outcome

__all__ = ["flow", "models"]


@declared_flow("train-classifier", ClassifierSettings)
def flow(run: FlowRun[ClassifierSettings]) -> Outcome:
    return training_steps(run, plan_classifier)
