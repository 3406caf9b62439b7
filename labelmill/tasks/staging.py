"""Run a stage over the plan, on the work shards whose result is not in the cache."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from labelmill.storage import files
from labelmill.storage.cache import cached_results, provisional, read_rows, result_digest, save_result
from labelmill.storage.plan import WorkShard, read_samples
from labelmill.tasks.planning import check_readable
from labelmill.tasks.pool import Poison
from labelmill.tasks.run import Run
from labelmill.tasks.stage import Stage
from labelmill.tasks.worker import Done, Job

_ENOUGH_TO_JUDGE = 500
_FATAL = "it brought down every worker that tried it"


class Results:
    """Where one stage's result for each work shard is."""

    def __init__(self, urls: dict[str, str]) -> None:
        self._urls = urls

    def __getitem__(self, shard: WorkShard) -> str:
        return self._urls[shard.name]


def result_urls(shard: WorkShard, *stages: Results | None) -> tuple[str, ...]:
    return tuple(results[shard] for results in stages if results is not None)


class _Work(NamedTuple):
    """What is to be done for one work shard."""

    shard: WorkShard
    jobs: list[Job]
    begun: str | None  # an earlier run's provisional result, whose failed samples the jobs are

    @property
    def samples(self) -> int:
        return sum(len(job.places) for job in self.jobs)


def run_stage(run: Run, stage: Stage, *upstream: Results | None) -> Results:
    folder, identity = f"{run.cache}/{stage.name}", files.fingerprint(stage.identity())
    urls: dict[str, str] = {}
    pending: dict[str, _Work] = {}
    with run.timed(stage.title) as timing:
        cached = cached_results(folder)
        for shard in run.plan.shards:
            inputs = result_urls(shard, *upstream)
            digests = [result_digest(url) for url in inputs]
            keys = [files.fingerprint([identity, name, digests]) for name in (shard.name, *shard.earlier)]
            if url := next(filter(None, map(cached.get, keys)), None):
                urls[shard.name] = url
                continue
            jobs = [Job(run.plan.url(shard), range(shard.count), inputs, folder, keys[0])]
            if begun := next(filter(None, (cached.get(provisional(key)) for key in keys)), None):
                run.results_used.append(begun)
                urls[shard.name], jobs = begun, _retries(jobs[0], begun)
            if jobs:
                pending[keys[0]] = _Work(shard, jobs, begun)
        timing.cached += run.plan.count - sum(work.samples for work in pending.values())
        errors: list[str] = []
        timed, busy = 0, 0.0
        with run.progress(stage.title, run.plan.count, timing.cached) as advance:
            for work, done in _whole_shards(run, stage, pending) if pending else ():
                urls[work.shard.name] = done.url
                timing.computed += work.samples
                timed, busy = timed + done.timed_samples, busy + done.seconds
                errors += done.errors
                advance(work.samples)
                if timing.computed >= _ENOUGH_TO_JUDGE:
                    check_readable(run, errors, timing.computed + timing.cached)
        if timed:
            timing.seconds_per_sample = busy / timed / run.pool.layout.actors
    run.results_used += urls.values()
    return Results(urls)


def _retries(whole: Job, begun: str) -> list[Job]:
    """Jobs for the samples that failed in a provisional result. Each one that brought workers down goes alone."""
    rows = read_rows([begun], ())
    errors = (rows.get(sample.id, {}).get("error") for sample in read_samples(whole.shard_url))
    fatal = {place: error.startswith(_FATAL) for place, error in enumerate(errors) if error}
    together = whole._replace(places=tuple(place for place in fatal if not fatal[place]))
    alone = (whole._replace(places=(place,), last_chance=True) for place in fatal if fatal[place])
    return [job for job in (together, *alone) if job.places]


def _whole_shards(run: Run, stage: Stage, pending: dict[str, _Work]) -> Iterator[tuple[_Work, Done]]:
    """Join the parts of any shard that was not done in one job."""
    parts: dict[str, list[tuple[Job, Done | Poison]]] = {}
    for job, outcome in run.pool.map(stage, [job for work in pending.values() for job in work.jobs]):
        work = pending[job.key]
        if len(job.places) == work.shard.count and isinstance(outcome, Done):
            yield work, outcome
            continue
        parts.setdefault(job.key, []).append((job, outcome))
        if sum(len(part.places) for part, _ in parts[job.key]) == work.samples:
            yield work, _join(stage, work.begun, sorted(parts.pop(job.key), key=lambda part: part[0].places[0]))


def _join(stage: Stage, begun: str | None, parts: list[tuple[Job, Done | Poison]]) -> Done:
    rows, reusable = read_rows([begun] if begun else []), True
    for job, outcome in parts:
        if isinstance(outcome, Poison):
            name = read_samples(job.shard_url)[job.places[0]].id
            rows[name], reusable = {"id": name, "error": f"{_FATAL}: {outcome.cause}"}, False
        else:
            rows |= read_rows([outcome.url])
            files.remove(outcome.url)
            reusable &= outcome.reusable
    table = pa.Table.from_pylist(list(rows.values()), stage.schema())
    url = save_result(job.folder, job.key if reusable else provisional(job.key), table)
    return Done(url, reusable, table["error"].drop_null().to_pylist(), 0, 0.0, 0.0)
