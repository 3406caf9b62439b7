"""A flow of flows, whose results lie in folders under its own output."""

from collections.abc import Callable
from dataclasses import dataclass

from labelmill.settings.base import Sections
from labelmill.storage import files
from labelmill.storage.model_file import open_model, replace_model
from labelmill.tasks.run import FlowRun, Outcome, duration


@dataclass(kw_only=True)
class SubflowsSummary(Outcome):
    parts: dict[str, Outcome]  # by the title of the step

    def lines(self) -> list[str]:
        each = [f"{title}: {line}" for title, part in self.parts.items() for line in part.lines()[:-2]]
        return [*each, *self.notes, f"Took {duration(self.seconds)}.", f"Run: {self.output}", f"Report: {self.report}"]


class Subflows:
    def __init__(self, run: FlowRun) -> None:
        self.run, self.parts = run, dict[str, Outcome]()
        run.settle_preset(run.earlier_owner())
        run.own_output()

    def run_flow(self, title: str, flow: Callable[..., Outcome], values: Sections) -> str:
        """Run a subflow, and return its output."""
        files.log.info("%s", title)
        with self.run.timed(title):
            self.parts[title] = flow(**values | {"preset": self.run.settings.preset})
        return self.parts[title].output

    def publish(self, trained: str) -> SubflowsSummary:
        """Copy the last model and its report to the top of the output, where `predict` looks."""
        run, model, last = self.run, open_model(trained), [*self.parts.values()][-1]
        replace_model(run.output, files.read(model.url), model.metadata["id"])
        for name in ("metrics.json", "report.html"):
            files.write(f"{run.output}/{name}", files.read(f"{trained}/{name}"))
        return SubflowsSummary(**run.outcome(run.output, last.pictures), parts=self.parts)
