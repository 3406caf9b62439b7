"""Files that whole-dataset steps fit. They are kept when images are added, so that existing labels do not change."""

import heapq
from collections.abc import Iterator
from typing import Any

from labelmill.storage import files
from labelmill.storage.plan import Plan, WorkShard, read_samples
from labelmill.storage.samples import Sample
from labelmill.tasks.run import Run


def sample_of_plan(plan: Plan, count: int) -> list[tuple[WorkShard, Sample]]:
    """A random sample that depends on the ids alone, and not on how they are sharded."""

    def every_sample() -> Iterator[tuple[WorkShard, Sample]]:
        listed = files.prefetch_map(read_samples, map(plan.url, plan.shards), files.concurrency(plan.output))
        return ((shard, sample) for shard, samples in zip(plan.shards, listed) for sample in samples)

    return heapq.nsmallest(count, every_sample(), key=lambda pair: files.fingerprint(pair[1].id.encode()))


def earlier_fit(run: Run, name: str) -> Any:
    """The published dataset's lineage for this fit. None if that was a trial, or the user asks for a new fit."""
    index = run.published.index
    if index is None or index["lineage"]["trial"] or run.settings.run.refit:
        return None
    return index["lineage"]["fitted"].get(name)


def note_kept(run: Run, name: str, images: int) -> None:
    if images != run.plan.count:
        run.note(f"Kept the {name} that an earlier run fitted on {images:,} images. run.refit=true fits anew.")


def kept_from_before(run: Run, name: str, recipe: str) -> str | None:
    """The file that the published dataset was made with, if it still serves. It then enters this run's lineage."""
    before = earlier_fit(run, name)
    if not before or before["recipe"] != recipe or not files.describe(url := f"{run.output}/{before['url']}"):
        return None
    note_kept(run, name, before["images"])
    run.fitted[name] = before
    return url


def note_fitted(run: Run, name: str, recipe: str, url: str) -> None:
    run.fitted[name] = {"url": url.removeprefix(f"{run.output}/"), "recipe": recipe, "images": run.plan.count}
