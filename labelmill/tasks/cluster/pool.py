"""The Ray actors of a run, and the loop that feeds them tasks and replaces those that die or hang."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.settings.base import RunSettings, usual_batch_size
from labelmill.storage.deadlines import Deadline
from labelmill.storage.files import RETRY_SECONDS, log
from labelmill.tasks.cluster.connection import Cluster
from labelmill.tasks.cluster.layout import Layout, lay_out, one_per_cpu
from labelmill.tasks.cluster.shard_model import ShardModel
from labelmill.tasks.cluster.worker import ShardResult, ShardTask, Worker, WorkerProgress

_TRIES = 3
_QUIET_SECONDS = 120
# How long a busy worker may show no progress: at least, which is more than it waits for a read, and in its first batch.
_STALLED_SECONDS, _FIRST_BATCH_SECONDS = 90, 300
_SECONDS_BETWEEN_PULSES = 2
_SAMPLES_WORTH_NEW_ACTORS = 10_000


class FatalSample(NamedTuple):
    """A task of one sample that killed or hung its worker on every try."""

    cause: str


@dataclass(eq=False)
class _Actor:
    handle: Any
    loading: Any
    spare: bool  # it has no stage yet
    tasks: dict[Any, tuple[ShardTask, int]] = field(default_factory=dict)  # by future, each with its failures so far
    device: str = ""
    pulse: Any = None  # the future of its steps
    steps: WorkerProgress | None = None
    progressed: float = 0  # when those last rose, or it was last idle


class Pool:
    """The actors of a run. They outlive a stage, which saves importing torch again, and hold one stage at a time."""

    def __init__(self, cluster: Cluster, settings: RunSettings) -> None:
        self._cluster, self._settings = cluster, settings
        self._actors: list[_Actor] = []
        self.layout = Layout(0, 0, 0)
        self.needs_gpus = False  # whether an actor that cannot use its GPU fails the run
        self.waits_for_a_store = False  # whether its workers may be sitting out an outage

    def warm_up(self, libraries: Sequence[str]) -> None:
        """Have one actor import these now, while the driver is still starting."""
        self._lay_out()
        self._start_actor(None, libraries)

    def _lay_out(self, cpu_only_samples: int = 0) -> Layout:
        """Choose the layout. A long stage that reads no image is worth new actors, one on each CPU."""
        nodes, workers = self._cluster.nodes(), self._settings.workers
        layout = lay_out(nodes, workers)
        if not workers and cpu_only_samples > _SAMPLES_WORTH_NEW_ACTORS * layout.actors:
            layout = max(layout, one_per_cpu(nodes), key=lambda one: one.actors)
        if self.layout[1:] != layout[1:]:
            self.close()
        self.layout = layout
        return layout

    def close(self) -> None:
        for actor in list(self._actors):
            self._discard(actor)

    def call[T](self, function: Callable[[], T], title: str) -> T:
        """Run a whole-dataset step in one actor, where torch is loaded and the GPU is."""
        self._lay_out()
        import ray

        for _ in range(_TRIES):
            self._ensure_actors(None, 1, reload=True)
            try:
                ray.get(self._actors[0].loading)
                return ray.get(self._actors[0].handle.call.remote(function))
            except ray.exceptions.RayError as error:
                cause = failure_cause(error)
                self._discard(self._actors[0])
        raise LabelmillError(f"{title} failed {_TRIES} times: {cause}")

    def map(self, stage: ShardModel, tasks: list[ShardTask]) -> Iterator[tuple[ShardTask, ShardResult | FatalSample]]:
        """Yield tasks as they end. One that fails twice is split, so its outcome may come in several parts."""
        layout = self._lay_out(0 if stage.reads_images else sum(len(task.places) for task in tasks))
        wanted = min(layout.actors, len(tasks))
        queue = deque((task, _TRIES - 1 if task.last_chance else 0) for task in tasks)
        deadline = Deadline(_STALLED_SECONDS + (RETRY_SECONDS if self.waits_for_a_store else 0))
        self._ensure_actors(stage, wanted, reload=True)
        failed_loads = failed_in_a_row = 0
        while queue or any(actor.tasks for actor in self._actors):
            self._ensure_actors(stage, wanted)
            self._assign(queue)
            actor, future = self._next_event(deadline)
            outcome, cause = _outcome(future)
            if cause:
                log.warning("%s: a worker failed (%s). Its work goes to another.", stage.title, cause)
                self._discard(actor)
                failed_loads += actor.loading is not None
                for task, failures in actor.tasks.values():
                    failed_in_a_row += failures > 0 and not task.last_chance
                    if _requeue(queue, task, failures + 1):
                        yield task, FatalSample(cause)
                if failed_loads >= _TRIES * wanted or failed_in_a_row >= 8 + 2 * wanted:
                    raise LabelmillError(f"{stage.title}: the workers keep failing: {cause}")
            elif future == actor.loading:
                if outcome != actor.device:
                    log.info("A worker is ready on %s.", outcome)
                actor.loading, actor.device, failed_loads = None, outcome, 0
            else:
                failed_in_a_row, actor.progressed = 0, time.monotonic()
                deadline.measured(outcome.slowest_batch)
                yield actor.tasks.pop(future)[0], outcome

    def _ensure_actors(self, stage: ShardModel | None, wanted: int, reload: bool = False) -> None:
        import ray

        for actor in list(self._actors) if reload else ():
            if not actor.spare and actor.loading is not None and not ray.wait([actor.loading], timeout=0)[0]:
                self._discard(actor)  # still waiting for a node, or loading a stage that is over
            else:
                actor.loading = self._load(actor.handle, stage, after=actor.loading)
                actor.spare = False
        while len(self._actors) < wanted:
            self._start_actor(stage)

    def _start_actor(self, stage: ShardModel | None, libraries: Sequence[str] = ()) -> None:
        import ray

        _, cpus, gpus = self.layout
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=3)(Worker)  # two tasks, and its pulse
        handle = remote.remote(max(1, int(cpus)), self._settings.batch_size or usual_batch_size(gpus > 0))
        self._actors.append(_Actor(handle, self._load(handle, stage, libraries), spare=stage is None))

    def _load(self, handle: Any, stage: ShardModel | None, libraries: Sequence[str] = (), after: Any = None) -> Any:
        return handle.load.remote(stage, libraries, self.needs_gpus and self.layout.gpus > 0, after)

    def _assign(self, queue: deque[tuple[ShardTask, int]]) -> None:
        """Give each actor up to two tasks, to overlap I/O. One that has failed runs alone, to find the cause."""
        for held in (0, 1):
            for actor in self._actors:
                if not queue or actor.loading is not None or len(actor.tasks) != held:
                    continue
                suspects = any(failures for _, failures in (queue[0], *actor.tasks.values()))
                if not held or (not suspects and len(queue) >= len(self._actors)):
                    task, failures = queue.popleft()
                    actor.progressed = actor.progressed if held else time.monotonic()
                    actor.tasks[actor.handle.run.remote(task)] = task, failures

    def _next_event(self, deadline: Deadline) -> tuple[_Actor, Any]:
        """An actor and its finished future, or None for that if the actor hangs."""
        import ray

        owners = {future: actor for actor in self._actors for future in (actor.loading, *actor.tasks) if future}
        since = time.monotonic()
        while not (hung := next((actor for actor in self._actors if _hangs(actor, deadline)), None)):
            if ready := ray.wait(list(owners), timeout=1)[0]:  # short waits let a cancellation through
                return owners[ready[0]], ready[0]
            if time.monotonic() - since > _QUIET_SECONDS and not any(actor.tasks for actor in self._actors):
                log.warning("No worker is ready yet. Each needs %s CPUs and %s GPUs, and its models.", *self.layout[1:])
                since = time.monotonic()
        return hung, None

    def _discard(self, actor: _Actor) -> None:
        import ray

        self._actors.remove(actor)
        ray.kill(actor.handle)


def _outcome(future: Any) -> tuple[Any, str | None]:
    """A finished call's result, or else the cause of its failure. A worker that hangs has no such call."""
    import ray

    if future is None:
        return None, "it hung"
    try:
        return ray.get(future), None
    except ray.exceptions.RayError as error:
        return None, failure_cause(error)


def _hangs(actor: _Actor, deadline: Deadline) -> bool:
    """Whether a busy actor has stalled. Each failure of a task doubles its time, so that slow work gets through."""
    import ray

    now = time.monotonic()
    if not actor.tasks or now - actor.progressed < _SECONDS_BETWEEN_PULSES:
        return False
    if actor.pulse is None:
        actor.pulse = actor.handle.steps.remote()
        return False
    if ray.wait([actor.pulse], timeout=0)[0]:
        pulse, actor.pulse = actor.pulse, None
        with suppress(ray.exceptions.RayError):  # its task fails too
            if (steps := ray.get(pulse)) != actor.steps:
                deadline.measured(steps.slowest_batch)
                actor.steps, actor.progressed = steps, now
    allowed = deadline.seconds if deadline.slowest else max(deadline.seconds, _FIRST_BATCH_SECONDS)
    return now - actor.progressed > allowed * 2 ** max(failures for _, failures in actor.tasks.values())


def _requeue(queue: deque[tuple[ShardTask, int]], task: ShardTask, failures: int) -> bool:
    """Retry a task, or its halves. Returns whether to give up on it instead."""
    middle = len(task.places) // 2
    if failures > 1 and middle:
        queue.extend((task._replace(places=half), 1) for half in (task.places[:middle], task.places[middle:]))
    elif failures < _TRIES:
        queue.appendleft((task, failures))
    return not middle and failures >= _TRIES


def failure_cause(error: Exception) -> str:
    """Describe a worker's failure. One that a retry cannot mend is raised."""
    raised = getattr(error, "cause", None)
    if isinstance(raised, LabelmillError):
        raise raised from None
    if isinstance(raised, BaseException):
        return f"{type(raised).__name__}: {raised}"
    return "it ran out of memory" if "OutOfMemory" in type(error).__name__ else "its process died"
