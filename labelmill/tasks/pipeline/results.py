"""Run a stage on the work shards whose result is not in the cache, and say where every shard's result is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from labelmill.storage import files
from labelmill.storage.cache import cached_results, provisional, read_rows, result_digest, save_result
from labelmill.storage.plan import WorkShard, read_samples
from labelmill.tasks.cluster.pool import FatalSample
from labelmill.tasks.cluster.worker import ShardResult, ShardTask
from labelmill.tasks.pipeline.stage import Stage
from labelmill.tasks.run import Run

_ENOUGH_TO_JUDGE = 500
_FATAL = "it brought down every worker that tried it"


@dataclass
class Results:
    """Where one stage's result for each work shard is."""

    stage: type[Stage]
    urls: dict[str, str]

    def __getitem__(self, shard: WorkShard) -> str:
        return self.urls[shard.name]


def result_urls(shard: WorkShard, *stages: Results | None) -> tuple[str, ...]:
    return tuple(results[shard] for results in stages if results is not None)


class _Work(NamedTuple):
    """What is to be done for one work shard."""

    shard: WorkShard
    tasks: list[ShardTask]
    begun: str | None  # an earlier run's provisional result, whose failed samples the tasks are

    @property
    def samples(self) -> int:
        return sum(len(task.places) for task in self.tasks)


def run_stage(run: Run, stage: Stage, *upstream: Results | None) -> Results:
    stage.check_reads(results.stage for results in upstream if results)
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
            tasks = [ShardTask(run.plan.url(shard), range(shard.count), inputs, folder, keys[0])]
            if begun := next(filter(None, (cached.get(provisional(key)) for key in keys)), None):
                run.results_used.append(begun)
                urls[shard.name], tasks = begun, _retries(tasks[0], begun)
            if tasks:
                pending[keys[0]] = _Work(shard, tasks, begun)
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
                    run.check_readable(errors, timing.computed + timing.cached)
        if timed:
            timing.seconds_per_sample = busy / timed / run.pool.layout.actors
    run.results_used += urls.values()
    return Results(type(stage), urls)


def _retries(whole: ShardTask, begun: str) -> list[ShardTask]:
    """Tasks for the samples that failed in a provisional result. Each one that killed workers goes alone."""
    rows = read_rows([begun], ())
    errors = (rows.get(sample.id, {}).get("error") for sample in read_samples(whole.shard_url))
    fatal = {place: error.startswith(_FATAL) for place, error in enumerate(errors) if error}
    together = whole._replace(places=tuple(place for place in fatal if not fatal[place]))
    alone = (whole._replace(places=(place,), last_chance=True) for place in fatal if fatal[place])
    return [task for task in (together, *alone) if task.places]


def _whole_shards(run: Run, stage: Stage, pending: dict[str, _Work]) -> Iterator[tuple[_Work, ShardResult]]:
    """Run the tasks, and join the parts of any shard that took several."""
    parts: dict[str, list[tuple[ShardTask, ShardResult | FatalSample]]] = {}
    for task, outcome in run.pool.map(stage, [task for work in pending.values() for task in work.tasks]):
        work = pending[task.key]
        if len(task.places) == work.shard.count and isinstance(outcome, ShardResult):
            yield work, outcome
            continue
        parts.setdefault(task.key, []).append((task, outcome))
        if sum(len(part.places) for part, _ in parts[task.key]) == work.samples:
            yield work, _join(stage, work.begun, sorted(parts.pop(task.key), key=lambda part: part[0].places[0]))


def _join(stage: Stage, begun: str | None, parts: list[tuple[ShardTask, ShardResult | FatalSample]]) -> ShardResult:
    rows, reusable = read_rows([begun] if begun else []), True
    for task, outcome in parts:
        if isinstance(outcome, FatalSample):
            name = read_samples(task.shard_url)[task.places[0]].id
            rows[name], reusable = {"id": name, "error": f"{_FATAL}: {outcome.cause}"}, False
        else:
            rows |= read_rows([outcome.url])
            files.remove(outcome.url)
            reusable &= outcome.reusable
    table = pa.Table.from_pylist(list(rows.values()), stage.schema())
    url = save_result(task.folder, task.key if reusable else provisional(task.key), table)
    return ShardResult(url, reusable, table["error"].drop_null().to_pylist(), 0, 0.0, 0.0)
