"""What a run tells its caller."""

import shlex
import time
from dataclasses import dataclass

from labelmill.storage import files
from labelmill.storage.dataset.index import Index, Quality
from labelmill.tasks.report.pictures import draw_cards
from labelmill.tasks.report.tally import Tally
from labelmill.tasks.run import Outcome, Run, duration

_PICTURES, _NAMES_SHOWN = 4, 12


@dataclass
class Projection:
    """A trial's estimate for the whole source, on the same workers."""

    samples: int
    seconds: float | None  # None if the trial's model work was cached, and so was not timed
    dataset_bytes: int
    cache_bytes: int

    def line(self) -> str:
        time_needed = duration(self.seconds) if self.seconds else "an unknown time (the trial was cached)"
        storage = f"{size(self.dataset_bytes)} of dataset and {size(self.cache_bytes)} of cache"
        return f"Projected for all {self.samples:,} samples: {time_needed}, {storage}."


@dataclass(kw_only=True)
class Summary(Outcome):
    version: str
    preset: str
    samples: int
    rejected: int
    added_labels: int  # those that score `label_threshold` or more
    label_threshold: float
    threshold: float | None
    basis: str  # of the scores and the threshold
    kept_labels: int  # all that were added
    kept_regions: int
    projection: Projection | None
    quality: Quality | None
    warning: str

    def quality_lines(self) -> list[str]:
        if self.quality is None:
            return [f"The quality is unknown. To measure it: labelmill annotate {shlex.quote(self.output)}"]
        figures = {"F1": self.quality["f1"], "precision": self.quality["precision"], "recall": self.quality["recall"]}
        measured = [f"{name} {one[1]:.2f} ({one[0]:.2f} to {one[2]:.2f})" for name, one in figures.items() if one]
        lines = [f"Quality: {', '.join(measured) or 'unknown'}. {self.quality['basis']}"]
        needy = self.quality["needs_examples"]
        return lines + [f"These classes need more examples: {some_of(needy)}."] * bool(needy)

    def lines(self) -> list[str]:
        reaching = f" scoring {self.label_threshold} or more" if self.label_threshold else ""
        made = f"{self.samples:,} samples in version {self.version}, with {self.added_labels:,} added labels{reaching}"
        lines = [f"{made}; {self.rejected:,} rejected. Took {duration(self.seconds)}."]
        if self.threshold is not None:
            kept = f"{self.kept_labels:,} added labels and {self.kept_regions:,} boxes"
            lines.append(f"decide.threshold={self.threshold:g} keeps {kept}.")
        if self.basis:
            lines.append(self.basis)
        lines += self.quality_lines()
        if self.projection:
            lines.append(self.projection.line())
        return [*filter(None, [self.warning]), *lines, f"Dataset: {self.output}", f"Report: {self.report}"]


def summarise(run: Run, folder: str, index: Index, tally: Tally, threshold: float | None) -> Summary:
    cards = draw_cards(tally.label_threshold, (tally.confident.items() or tally.sample.items())[:_PICTURES])
    return Summary(
        **run.outcome(folder, [(card.picture, card.legend) for card in cards]),
        version=index["version"],
        preset=run.plan.preset,
        samples=index["nsamples"],
        rejected=index["rejected"]["nsamples"],
        added_labels=tally.added.total(),
        label_threshold=tally.label_threshold,
        threshold=threshold,
        basis=run.basis,
        kept_labels=tally.tenths.total(),
        kept_regions=tally.regions,
        projection=_project(run, index) if run.plan.trial else None,
        quality=index["quality"],
        warning=run.warning,
    )


def _project(run: Run, index: Index) -> Projection:
    """Project a trial to the whole source. Start-up costs the same at any size, so only the warm rate is scaled."""
    plan = run.plan
    growth = plan.source_count / plan.count
    timed = (timing for timing in run.timings.values() if timing.computed)
    rates = [timing.seconds_per_sample or timing.seconds / timing.computed for timing in timed]
    untimed = any(timing.cached and not timing.computed for timing in run.timings.values())
    seconds = time.time() - run.started + sum(rates) * (plan.source_count - plan.count)
    cached = files.prefetch_map(files.describe, run.results_used, files.concurrency(run.cache))
    return Projection(
        samples=plan.source_count,
        seconds=None if untimed else seconds,
        dataset_bytes=round(growth * sum(file["filesize"] for file in (*index["shardlist"], *index["annotations"]))),
        cache_bytes=round(growth * sum(entry.size for entry in cached if entry)),
    )


def some_of(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if (rest := len(names) - _NAMES_SHOWN) > 0 else "")


def size(count: float) -> str:
    unit, length = next(((u, n) for u, n in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if count >= n), ("kB", 1e3))
    return f"{count / length:.1f} {unit}"
