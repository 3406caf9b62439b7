"""RAM's whole loop (arXiv 2306.03514). Each step is a flow that resumes, so this one does too."""

from labelmill.flows import ram, tags
from labelmill.flows.steps import declared_flow, step
from labelmill.settings.ram import BootstrapSettings
from labelmill.tasks.ram.bootstrap import Bootstrap, models
from labelmill.tasks.run import Run
from labelmill.tasks.summary import Outcome

__all__ = ["flow", "models"]


@declared_flow("bootstrap-ram", BootstrapSettings)
def flow(run: Run[BootstrapSettings]) -> Outcome:
    loop = step("Plan", Bootstrap)(run)
    parsed = loop.do("Parse", tags.flow, loop.parsing())
    baseline = loop.do("Train the baseline", ram.flow, loop.training(parsed, "baseline"))
    loop.do("Generate", tags.flow, loop.generating(baseline))
    cleaned = loop.do("Clean", tags.flow, loop.cleaning(baseline))
    model = loop.do("Retrain", ram.flow, loop.training(cleaned, "retrained"))
    if fine_tuning := loop.fine_tuning(model, cleaned):
        model = loop.do("Fine-tune", ram.flow, fine_tuning)
    return step("Publish", loop.publish)(model)
