"""RAM's whole loop (arXiv 2306.03514). Each step is a flow that resumes, so this one does too."""

from labelmill.flows import ram, tags
from labelmill.flows.runtime.define import declared_flow, step
from labelmill.flows.runtime.subflows import Subflows
from labelmill.settings.bootstrap import BootstrapSettings
from labelmill.tasks.run import Outcome, Run
from labelmill.tasks.tags.bootstrap import Bootstrap, models  # noqa: F401


@declared_flow("bootstrap-ram")
def flow(run: Run[BootstrapSettings]) -> Outcome:
    subflows, loop = step("Plan", Subflows)(run), Bootstrap(run)
    parsed = subflows.run_flow("Parse", tags.flow, loop.parsing())
    baseline = subflows.run_flow("Train the baseline", ram.flow, loop.training(parsed, "baseline"))
    subflows.run_flow("Generate", tags.flow, loop.generating(baseline))
    cleaned = subflows.run_flow("Clean", tags.flow, loop.cleaning(baseline))
    model = subflows.run_flow("Retrain", ram.flow, loop.training(cleaned, "retrained"))
    if fine_tuning := loop.fine_tuning(model, cleaned):
        model = subflows.run_flow("Fine-tune", ram.flow, fine_tuning)
    return step("Publish", subflows.publish)(model)
