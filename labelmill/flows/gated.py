"""Label, check, train: one flow to schedule, for any of the three engines."""

from importlib import import_module

from labelmill.flows.steps import declared_flow, step
from labelmill.settings import FLOWS
from labelmill.settings.gated import ENGINES, GatedSettings
from labelmill.tasks.gate import Gate
from labelmill.tasks.run import FlowRun
from labelmill.tasks.summary import Outcome


def models(settings: GatedSettings) -> list[str]:
    steps, found = settings.steps, []
    for name, sections in ((steps.engine, steps.label), (ENGINES[steps.engine][1], steps.train)):
        own = FLOWS[name].settings.parse(sections | {"source": ".", "output": "."})
        found += import_module(FLOWS[name].module).models(own.with_preset(settings.preset or "cpu"))
    return list(dict.fromkeys(found))


@declared_flow("label-check-train", GatedSettings)
def flow(run: FlowRun[GatedSettings]) -> Outcome:
    engine = run.settings.steps.engine
    label, train = (import_module(FLOWS[name].module).flow for name in (engine, ENGINES[engine][1]))
    gate = step("Plan", Gate)(run)
    dataset = gate.do("Label", label, gate.labelling())
    training = step("Check", gate.check)(dataset)
    return step("Publish", gate.publish)(gate.do("Train", train, training))
