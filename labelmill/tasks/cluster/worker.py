"""What runs inside a Ray actor: read a work shard, feed the stage, save the result."""

import gc
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa

from labelmill.errors import BadSample, LabelmillError
from labelmill.memory import keep_freed_memory, loading, return_freed_memory
from labelmill.storage import files, images
from labelmill.storage.cache import Row, provisional, read_rows, save_result
from labelmill.storage.plan import read_samples
from labelmill.storage.samples import Sample, Unfetchable, fetch
from labelmill.tasks.cluster.shard_model import Item, ShardModel


class ShardTask(NamedTuple):
    """Some or all of the samples of a work shard."""

    shard_url: str
    places: Sequence[int]
    upstream: tuple[str, ...]
    folder: str
    key: str
    last_chance: bool = False  # its one sample brought down the workers of an earlier run


class ShardResult(NamedTuple):
    url: str
    reusable: bool
    errors: list[str]
    timed_samples: int  # all but those of the actor's first batch, which warms the model up
    seconds: float
    slowest_batch: float


class WorkerProgress(NamedTuple):
    """How far a worker has come."""

    done: int  # reads and batches
    slowest_batch: float  # of this stage, in seconds


@dataclass
class _Clock:
    samples: int = 0
    seconds: float = 0


class Worker:
    def __init__(self, threads: int, batch_size: int) -> None:
        # Read when torch is first imported. Ray would leave an actor with a fraction of a CPU at one thread anyway.
        os.environ["OMP_NUM_THREADS"] = str(threads)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._threads, self._full_batch, self._window = threads, batch_size, 2 * batch_size + threads
        self._model_in_use = threading.Lock()
        self._stage: ShardModel | None = None
        self._steps, self._slowest_batch = 0, 0.0
        keep_freed_memory()

    def load(
        self, stage: ShardModel | None, libraries: Sequence[str] = (), needs_gpu: bool = False, after: object = None
    ) -> str:
        """Free the last stage's models, load these, and name the device. Ray waits for `after`, an earlier call."""
        with loading():
            self._stage = None
            gc.collect()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()
            return_freed_memory()
            for library in libraries:
                import_module(library)
            gc.freeze()  # with no model loaded, what is left stays, and need not be searched again
            if stage:
                stage.load()
        self._stage, self._batch_size, self._warm, self._slowest_batch = stage, self._full_batch, False, 0.0
        if "torch" not in sys.modules:
            return "the CPU"
        from labelmill.models.shared.device import check_gpu, describe_device

        if needs_gpu:
            check_gpu()
        return describe_device()

    def call(self, function: Callable[[], Any]) -> Any:
        return function()

    def steps(self) -> WorkerProgress:
        return WorkerProgress(self._steps, self._slowest_batch)

    def run(self, task: ShardTask) -> ShardResult:
        """Process one task and save its result. Two calls overlap: one does its I/O while the other has the model."""
        stage = self._stage
        assert stage is not None
        try:
            samples = read_samples(task.shard_url)
        except FileNotFoundError:
            raise LabelmillError(
                f"A worker cannot see {task.shard_url}. On a cluster, use a URL or a shared disk."
            ) from None
        upstream = read_rows(task.upstream, stage.inputs())
        whole = len(task.places) == len(samples)
        samples = [samples[place] for place in task.places if not upstream.get(samples[place].id, {}).get("error")]
        failures: dict[str, BadSample] = {}
        rows = {sample.id: upstream.get(sample.id, {}) for sample in samples}
        wanted = [sample for sample in samples if stage.wants(sample, rows[sample.id])]
        items = self._items(stage, wanted, rows, failures)
        clock = _Clock()

        def finish(pair: tuple[Item, Any]) -> None:
            pair[0].row.update(stage.finish(*pair))

        ready = chain(list(islice(items, 1)), items)  # the model is not asked for until there is an image for it
        with closing(self._results(stage, ready, clock)) as results:
            list(files.prefetch_map(finish, results, self._threads, self._window))

        rows |= {name: {"error": str(failure)} for name, failure in failures.items()}
        table = pa.Table.from_pylist([row | {"id": name} for name, row in rows.items()], stage.schema())
        reusable = not any(isinstance(failure, Unfetchable) for failure in failures.values())
        key = task.key if reusable else provisional(task.key)
        url = save_result(task.folder, key if whole else None, table)
        errors = table["error"].drop_null().to_pylist()
        return ShardResult(url, reusable, errors, clock.samples, clock.seconds, self._slowest_batch)

    def _results(self, stage: ShardModel, items: Iterator[Item], clock: _Clock) -> Generator[tuple[Item, Any]]:
        with self._model_in_use:
            now = time.perf_counter()
            while batch := list(islice(items, self._batch_size)):
                yield from zip(batch, self._process(stage, batch), strict=True)
                started, now = now, time.perf_counter()
                if self._warm:
                    clock.samples, clock.seconds = clock.samples + len(batch), clock.seconds + now - started
                self._warm, self._steps = True, self._steps + 1
                self._slowest_batch = max(self._slowest_batch, now - started)
            return_freed_memory()

    def _items(
        self, stage: ShardModel, samples: list[Sample], upstream: dict[str, Row], failures: dict[str, BadSample]
    ) -> Iterator[Item]:
        """Fetch on many threads and decode on a few, so that neither latency nor large pictures hold the model up."""

        def download(sample: Sample) -> bytes | BadSample:
            try:
                return fetch(sample, upstream[sample.id].get("checksum")) if stage.reads_images else b""
            except BadSample as failure:
                return failure
            finally:
                self._steps += 1

        def prepare(fetched: tuple[Sample, bytes | BadSample]) -> Item | None:
            sample, data = fetched
            row, image = upstream[sample.id], None
            try:
                if isinstance(data, BadSample):
                    raise data
                if stage.reads_images:
                    image, (width, height) = images.decode_for(data, stage.side())
                    row |= {"width": width, "height": height, "checksum": zlib.crc32(data)}
                return Item(sample, row, stage.prepare(sample, row, image))
            except BadSample as failure:
                failures[sample.id] = failure
                return None

        requests = max((files.concurrency(sample.url) for sample in samples), default=0)
        fetched = zip(samples, files.prefetch_map(download, samples, requests))
        return filter(None, files.prefetch_map(prepare, fetched, self._threads, self._window))

    def _process(self, stage: ShardModel, batch: list[Item]) -> Sequence[Any]:
        if len(batch) <= self._batch_size:
            try:
                return stage.process(batch)
            except (MemoryError, RuntimeError) as error:
                if len(batch) == 1 or not (isinstance(error, MemoryError) or "memory" in str(error).lower()):
                    raise
            self._batch_size = len(batch) // 2
        half = len(batch) // 2
        return [*self._process(stage, batch[:half]), *self._process(stage, batch[half:])]
