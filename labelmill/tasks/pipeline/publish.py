"""The last step of every labelling flow: decide, write what the dataset lacks, and commit."""

import json
import time
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset import versions
from labelmill.storage.dataset.index import FileEntry, Index, Published
from labelmill.storage.dataset.records import REJECT_SCHEMA, reject_table
from labelmill.storage.dataset.verify import REJECTS, note_checked
from labelmill.storage.plan import save_plan
from labelmill.tasks.pipeline.answers import with_answers
from labelmill.tasks.pipeline.decide import Decider
from labelmill.tasks.pipeline.shrinking import check_publishable, is_preview, note_shrinkage
from labelmill.tasks.pipeline.summary import Summary, summarise
from labelmill.tasks.pipeline.tars import write_declined, write_named_table
from labelmill.tasks.pipeline.update import WRITING, DatasetWriter, ShardDigest
from labelmill.tasks.report.page import render_report
from labelmill.tasks.report.tally import Tally
from labelmill.tasks.review.draws import DRAWS, Lottery
from labelmill.tasks.review.precision import measure_precision, with_precision
from labelmill.tasks.run import Run


def publish(run: Run, decider: Decider) -> Summary:
    run.pool.close()
    published, decider = run.published, with_answers(run, decider)
    if is_preview(run):
        published = Published(f"{run.output}/preview")
        run.note(f"The published dataset stays as it is; these annotations are in {published.folder}.")
    folder, before = published.folder, published.index
    if before:
        versions.save_version(folder, before)

    tally = Tally(decider.label_threshold, decider.boxes, decider.section)
    counts_from = max(decider.label_threshold, decider.threshold or 0)
    lottery = Lottery(decider.boxes, decider.listed, counts_from, len(run.answers.images))
    updater = DatasetWriter(run, decider, folder)
    parts, rejects, unreadable, declined = _decide_all(run, folder, updater, tally, lottery)

    def check_losses() -> None:
        """Before the tars are written, and after each that lost samples: the source may vanish at any time."""
        run.check_readable([*unreadable, *(reason for _, reason in updater.lost)], run.plan.count)
        kept = sum(part.samples for part in parts.values()) - len(updater.lost)
        check_publishable(run, kept, sum(table["nsamples"] for table in declined))
        if not kept:
            reasons = Counter(all_rejects()["reason"].to_pylist()).most_common(3)
            why = "; ".join(f"{reason} ({count:,})" for reason, count in reasons)
            failure = f"Every sample of {run.source} was rejected, so nothing was published: {why}."
            raise LabelmillError(f"{run.warning} {failure}".strip())

    def all_rejects() -> pa.Table:
        return pa.concat_tables([*rejects, reject_table((one.sample.id, reason) for one, reason in updater.lost)])

    check_losses()
    with run.timed(WRITING) as timing:
        index = updater.write(parts, before, check_losses)
        timing.computed = updater.written
    tally.remove([one for one, _ in updater.lost])
    note_shrinkage(run, index["nsamples"])
    rejected = all_rejects().sort_by("id")
    rejected_bytes = files.table_bytes(rejected)
    index |= {"rejected": write_named_table(folder, "rejects", rejected_bytes, len(rejected)), "declined": declined}
    draws = lottery.draws()
    index["lineage"], index["quality"] = run.lineage(), with_precision(decider.quality, draws, run.answers)
    if run.answers.count() and not measure_precision(draws, draws.random, run.answers):
        run.note("Too few of this version's random labels have an answer to measure its precision. Check some more.")
    index["published"] = before["published"] if before else ""
    if changed := index != before:
        index["published"] = datetime.now(UTC).isoformat(timespec="seconds")

    summary = summarise(run, folder, index, tally, decider.threshold)
    report = render_report(index["lineage"], summary, decider.threshold, tally, rejected).encode()
    companions = {REJECTS: rejected_bytes, "report.html": report, DRAWS: draws.to_bytes(index)}
    _commit(run, published, index if changed else None, companions)
    note_checked(folder, index)
    summary.seconds = time.time() - run.started
    return summary


def _decide_all(
    run: Run, folder: str, updater: DatasetWriter, tally: Tally, lottery: Lottery
) -> tuple[dict[str, ShardDigest], list[pa.Table], list[str], list[FileEntry]]:
    """Returns what each work shard gives, the rejects, why samples were unreadable, and the index's `declined`."""
    parts, rejects, entries = {}, [run.unplanned.cast(REJECT_SCHEMA)], []
    unreadable: list[str] = []
    shards = run.plan.shards
    with run.timed("Decide") as timing, run.progress("Decide", run.plan.count, 0) as advance:
        threads = min(4, files.concurrency(run.cache))
        decided = files.prefetch_map(updater.decide, (shard.name for shard in shards), threads)
        for shard, (kept, failed, declined, unreviewed) in zip(shards, decided):
            digest = files.fingerprint(json.dumps(kept).encode())
            parts[shard.name] = ShardDigest(digest, len(kept), sum(one.sample.size for one in kept))
            rejects.append(reject_table(failed + [(one.sample.id, reason) for one, reason in declined]))
            unreadable += (reason for _, reason in failed)
            if declined:
                entries.append(write_declined(folder, [one for one, _ in declined], updater.decider.fields))
            tally.add(kept, declined)
            for image, record in unreviewed:
                lottery.add(image, record)
            advance(shard.count)
        timing.computed = run.plan.count
    return parts, rejects, unreadable, entries


def _commit(run: Run, published: Published, index: Index | None, companions: dict[str, bytes]) -> None:
    """Replace the index, and remove what no version needs. With no `index`, only the report and rejects are new."""
    folder = published.folder
    # Listed before the commit, because a run that starts after it may write files that no index names yet.
    planned = {run.plan.url(shard) for shard in run.plan.shards}
    spare = [url for url in versions.data_files(folder) if url not in planned] if index else []
    try:
        published.check_unchanged()
        for name, data in companions.items():
            if files.describe(f"{folder}/{name}") is None:  # a first index promises that these are there
                files.write(f"{folder}/{name}", data)
        if index:
            published.replace(index)
    except LabelmillError:
        if index and files.describe(f"{folder}/index.json"):
            versions.remove_spare(folder, versions.named_files(folder, index))
        raise
    for name, data in companions.items():
        files.write(f"{folder}/{name}", data)
    if not is_preview(run):
        save_plan(run.plan)
    if index:
        versions.save_version(folder, index)
        versions.tidy(folder, spare, run.settings.write.keep_versions)
