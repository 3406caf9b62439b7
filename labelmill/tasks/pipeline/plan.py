"""The first step of every labelling flow: list the source, choose the preset, claim the output, save the plan."""

from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.answers import read_answers
from labelmill.storage.dataset.index import Published
from labelmill.storage.plan import Plan, load_plan, plan_shards, save_plan, shares_samples
from labelmill.storage.samples import BROKEN_LINK, UNLABELLED
from labelmill.storage.sources import list_source
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.pipeline.shrinking import check_listed
from labelmill.tasks.run import Run


class Survey(NamedTuple):
    samples: pa.Table
    labels: list[str]  # the source's class names: the earlier plan's, then any new ones in sorted order


def survey(run: Run, needs: Literal["label", "caption", "image"]) -> Survey:
    """Find out what there is to do, and settle `run.settings`. Writes nothing, unless images must be unpacked."""
    with run.timed("List the source"):
        before = load_plan(run.output) if run.earlier_owner() else None
        run.answers = read_answers(run.output)
        listing = list_source(run.source, ReadOptions(needs, **run.settings.read.model_dump(), scratch=run.scratch))
        problems = listing["problem"]
        if needs == "label":
            problems = pc.coalesce(problems, pc.if_else(listing["label"].is_null(), UNLABELLED, None))
        run.unplanned = pa.table({"id": listing["id"], "reason": problems}).filter(problems.is_valid())
        run.check_readable(problems.drop_null().to_pylist(), len(listing))
        samples = listing.filter(problems.is_null()) if problems.null_count < len(listing) else listing
        if links := run.unplanned.filter(pc.field("reason") == BROKEN_LINK)["id"].to_pylist():
            run.note(f"Broken links in the source: {len(links):,}, such as {links[0]}. What they led to is left out.")
        if before:
            _check_same_dataset(run, before, samples)
    run.settle_preset(before)
    files.log.info("Preset: %s. Samples in the source: %s.", run.preset, f"{len(listing):,}")
    if needs != "label":
        return Survey(samples, [])
    known = before.labels if before else []
    return Survey(samples, known + sorted(set(samples["label"].unique().drop_null().to_pylist()) - set(known)))


def make_plan(run: Run, found: Survey) -> None:
    settings, samples = run.settings, found.samples
    with run.timed("Plan"):
        run.claim_output()
        run.published = Published(run.output)
        check_listed(run, len(found.samples))
        run.trial, before = _is_trial(run, found.samples), load_plan(run.output)
        shards = plan_shards(samples, run.output, before, settings.run.seed, settings.limit, settings.run.shard_size)
        run.plan = Plan(run.output, run.flow, run.source, run.preset, run.trial, found.labels, shards, len(samples))
        save_plan(run.plan.with_removed_samples(before))
    if run.trial:
        run.note(f"This is a trial on {run.plan.count:,} random samples of {run.plan.source_count:,}.")


def _is_trial(run: Run, samples: pa.Table) -> bool:
    return run.settings.limit is not None and run.settings.limit < len(samples)


def _check_same_dataset(run: Run, before: Plan, samples: pa.Table) -> None:
    """Raise if the run would replace a whole dataset with a trial, or with other images."""
    if before.trial or files.describe(f"{run.output}/index.json") is None:
        return
    if _is_trial(run, samples):
        holds = "a whole dataset, which a trial would replace"
    elif before.source != run.source and not shares_samples(samples, before):
        holds = f"a dataset of other images, from {before.source}"
    else:
        return
    raise LabelmillError(f"{run.output} holds {holds}. Choose another output.")
