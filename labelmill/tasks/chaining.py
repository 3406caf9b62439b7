"""A flow of flows, whose results lie in folders under its own output."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from labelmill.storage import files
from labelmill.storage.plan import Plan, save_plan
from labelmill.storage.saved import open_model, replace_model
from labelmill.tasks.planning import earlier_plan, settle_preset
from labelmill.tasks.run import FlowRun
from labelmill.tasks.summary import Outcome, duration


@dataclass(kw_only=True)
class ChainSummary(Outcome):
    parts: dict[str, Outcome]  # by the title of the step

    def lines(self) -> list[str]:
        each = [f"{title}: {line}" for title, part in self.parts.items() for line in part.lines()[:-2]]
        return [*each, *self.notes, f"Took {duration(self.seconds)}.", f"Run: {self.output}", f"Report: {self.report}"]


class Chain:
    def __init__(self, run: FlowRun) -> None:
        self.run, self.parts = run, dict[str, Outcome]()
        preset = settle_preset(run, earlier_plan(run))
        run.claim_output()
        save_plan(Plan(run.output, run.flow, run.source, preset, [], [], 0, False))

    def do(self, title: str, flow: Callable[..., Outcome], values: dict[str, Any]) -> str:
        """Run a subflow, and return its output."""
        files.log.info("%s", title)
        with self.run.timed(title):
            self.parts[title] = flow(**values | {"preset": self.run.settings.preset})
        return self.parts[title].output

    def publish(self, trained: str) -> ChainSummary:
        """The last model, with its report, goes to the top, where `predict` looks."""
        run, model, last = self.run, open_model(trained), [*self.parts.values()][-1]
        replace_model(run.output, files.read(model.url), model.about["id"])
        for name in ("metrics.json", "report.html"):
            files.write(f"{run.output}/{name}", files.read(f"{trained}/{name}"))
        return ChainSummary(
            output=run.output,
            report=f"{run.output}/report.html",
            seconds=time.time() - run.started,
            steps=run.timings,
            notes=run.notes,
            pictures=last.pictures,
            parts=self.parts,
        )
