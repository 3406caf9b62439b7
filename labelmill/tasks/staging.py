"""Run a stage over the plan, on the work shards whose result is not in the cache."""

from collections.abc import Iterator

import pyarrow as pa

from labelmill.storage import files
from labelmill.storage.cache import cached_results, read_result, result_digest, save_result
from labelmill.storage.plan import WorkShard, read_samples
from labelmill.tasks.planning import check_readable
from labelmill.tasks.pool import Poison
from labelmill.tasks.run import Run
from labelmill.tasks.stage import Stage
from labelmill.tasks.worker import Done, Job

_ENOUGH_TO_JUDGE = 500


class Results:
    """Where one stage's result for each work shard is."""

    def __init__(self, urls: dict[str, str]) -> None:
        self._urls = urls

    def __getitem__(self, shard: WorkShard) -> str:
        return self._urls[shard.name]


def result_urls(shard: WorkShard, *stages: Results | None) -> tuple[str, ...]:
    return tuple(results[shard] for results in stages if results is not None)


def run_stage(run: Run, stage: Stage, *upstream: Results | None) -> Results:
    folder, identity = f"{run.cache}/{stage.name}", files.fingerprint(stage.identity())
    urls: dict[str, str] = {}
    jobs: dict[Job, WorkShard] = {}
    with run.timed(stage.title) as timing:
        cached = cached_results(folder)
        for shard in run.plan.shards:
            inputs = result_urls(shard, *upstream)
            digests = [result_digest(url) for url in inputs]
            keys = [files.fingerprint([identity, name, digests]) for name in (shard.name, *shard.earlier)]
            if url := next((cached[key] for key in keys if key in cached), None):
                urls[shard.name] = url
                timing.cached += shard.count
            else:
                jobs[Job(run.plan.url(shard), 0, shard.count, inputs, folder, keys[0])] = shard
        errors: list[str] = []
        timed, busy = 0, 0.0
        with run.progress(stage.title, run.plan.count, timing.cached) as advance:
            for job, done in _whole_shards(run, stage, list(jobs)) if jobs else ():
                urls[jobs[job].name] = done.url
                timing.computed += job.stop
                timed, busy = timed + done.timed_samples, busy + done.seconds
                errors += done.errors
                advance(job.stop)
                if timing.computed >= _ENOUGH_TO_JUDGE:
                    check_readable(run, errors, timing.computed + timing.cached)
        if timed:
            timing.seconds_per_sample = busy / timed / run.pool.layout.actors
    run.results_used += urls.values()
    return Results(urls)


def _whole_shards(run: Run, stage: Stage, jobs: list[Job]) -> Iterator[tuple[Job, Done]]:
    """Join the parts of any job that the pool had to split."""
    wholes = {job.key: job for job in jobs}
    parts: dict[str, list[tuple[Job, Done | Poison]]] = {}
    for job, outcome in run.pool.map(stage, jobs):
        whole = wholes[job.key]
        if job == whole and isinstance(outcome, Done):
            yield job, outcome
            continue
        parts.setdefault(job.key, []).append((job, outcome))
        if sum(part.stop - part.start for part, _ in parts[job.key]) == whole.stop:
            yield whole, _join(stage, whole, sorted(parts.pop(job.key)))


def _join(stage: Stage, whole: Job, parts: list[tuple[Job, Done | Poison]]) -> Done:
    tables, reusable = [], True
    for job, outcome in parts:
        if isinstance(outcome, Poison):
            reason = f"it brought down every worker that tried it: {outcome.cause}"
            row = {"id": read_samples(job.shard_url)[job.start].id, "error": reason}
            tables.append(pa.Table.from_pylist([row], stage.schema()))
        else:
            tables.append(read_result(outcome.url).cast(stage.schema()))
            files.remove(outcome.url)
            reusable &= outcome.reusable
    table = pa.concat_tables(tables)
    url = save_result(whole.folder, whole.key if reusable else None, table)
    return Done(url, reusable, table["error"].drop_null().to_pylist(), 0, 0.0)
