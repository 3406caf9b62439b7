"""What a run tells its caller."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial

from labelmill.storage import files
from labelmill.storage.index import Index
from labelmill.tasks.report.pictures import draw_card
from labelmill.tasks.report.tally import Tally
from labelmill.tasks.run import Run, Timing

_PICTURES = 4


@dataclass
class Projection:
    """A trial's estimate for the whole source, on the same workers."""

    samples: int
    seconds: float | None  # None if the trial's model work was cached, and so was not timed
    dataset_bytes: int
    cache_bytes: int

    def line(self) -> str:
        time_needed = duration(self.seconds) if self.seconds else "an unknown time (the trial was cached)"
        return (
            f"Projected for all {self.samples:,} samples: {time_needed}, "
            f"{size(self.dataset_bytes)} of dataset and {size(self.cache_bytes)} of cache."
        )


@dataclass(kw_only=True)
class Outcome(ABC):
    output: str
    report: str
    seconds: float
    steps: dict[str, Timing]
    notes: list[str]
    pictures: list[tuple[str, str]] = field(repr=False)  # a data URL, and what it shows

    @abstractmethod
    def lines(self) -> list[str]:
        """What the command prints."""


@dataclass(kw_only=True)
class Summary(Outcome):
    version: str
    preset: str
    samples: int
    rejected: int
    added_labels: int  # those that score `likely` or more
    likely: float
    threshold: float | None
    basis: str  # of the scores and the threshold
    kept_labels: int  # all that were added
    kept_regions: int
    projection: Projection | None

    def lines(self) -> list[str]:
        reaching = f" scoring {self.likely} or more" if self.likely else ""
        lines = [
            f"{self.samples:,} samples in version {self.version}, with {self.added_labels:,} added labels"
            f"{reaching}; {self.rejected:,} rejected. Took {duration(self.seconds)}."
        ]
        if self.threshold is not None:
            lines.append(
                f"decide.threshold={self.threshold:g} keeps {self.kept_labels:,} added labels "
                f"and {self.kept_regions:,} boxes."
            )
        if self.basis:
            lines.append(self.basis)
        if self.projection:
            lines.append(self.projection.line())
        return [*lines, f"Dataset: {self.output}", f"Report: {self.report}"]


def summarise(run: Run, folder: str, index: Index, tally: Tally) -> Summary:
    cards = filter(
        None, map(partial(draw_card, tally.likely), (tally.confident.best() or tally.sample.best())[:_PICTURES])
    )
    return Summary(
        output=folder,
        report=f"{folder}/report.html",
        version=index["version"],
        preset=run.plan.preset,
        samples=index["nsamples"],
        rejected=index["rejected"]["nsamples"],
        added_labels=tally.added.total(),
        likely=tally.likely,
        threshold=tally.threshold,
        basis=run.basis,
        kept_labels=tally.tenths.total(),
        kept_regions=tally.regions,
        seconds=time.time() - run.started,
        steps=run.timings,
        notes=run.notes,
        projection=_project(run, index) if run.plan.trial else None,
        pictures=[(card.picture, card.legend) for card in cards],
    )


def _project(run: Run, index: Index) -> Projection:
    """Starting up and loading models cost the same for any size. Only the warm rate is scaled."""
    plan = run.plan
    growth = plan.source_count / plan.count
    rates = [
        timing.seconds / max(1, timing.computed) if timing.seconds_per_sample is None else timing.seconds_per_sample
        for timing in run.timings.values()
        if timing.computed
    ]
    untimed = any(timing.cached and not timing.computed for timing in run.timings.values())
    seconds = time.time() - run.started + sum(rates) * (plan.source_count - plan.count)
    cached = files.ahead(files.describe, run.results_used, files.concurrency(run.cache))
    return Projection(
        samples=plan.source_count,
        seconds=None if untimed else seconds,
        dataset_bytes=round(growth * sum(file["filesize"] for file in (*index["shardlist"], *index["annotations"]))),
        cache_bytes=round(growth * sum(entry.size for entry in cached if entry)),
    )


def duration(seconds: float) -> str:
    unit, length = next(((u, n) for u, n in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * n), ("s", 1))
    return f"{seconds / length:.1f} {unit}"


def size(count: float) -> str:
    unit, length = next(((u, n) for u, n in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if count >= n), ("kB", 1e3))
    return f"{count / length:.1f} {unit}"
