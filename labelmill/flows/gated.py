"""Label, check, train: one flow to schedule, for any of the three engines."""

from importlib import import_module

from labelmill.flows.runtime.define import declared_flow, step
from labelmill.flows.runtime.subflows import Subflows
from labelmill.settings.gated import GatedSettings
from labelmill.tasks.evaluate.gate import check_dataset, check_truth, labelling_settings, training_settings
from labelmill.tasks.run import FlowRun, Outcome


def models(settings: GatedSettings) -> list[str]:
    preset = settings.preset or "cpu"
    each = (import_module(entry.module).models(own.with_preset(preset)) for entry, own in settings.steps.flows())
    return list(dict.fromkeys(model for models in each for model in models))


@declared_flow("label-check-train")
def flow(run: FlowRun[GatedSettings]) -> Outcome:
    label, train = (import_module(entry.module).flow for entry, _ in run.settings.steps.flows())
    step("Read the truth", check_truth)(run.settings.gate)
    subflows = step("Plan", Subflows)(run)
    dataset = subflows.run_flow("Label", label, labelling_settings(run))
    passed = step("Check", check_dataset)(run, dataset)
    return step("Publish", subflows.publish)(subflows.run_flow("Train", train, training_settings(run, passed)))
