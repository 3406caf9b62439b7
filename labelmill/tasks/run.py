"""One run of a flow: the state that its steps share."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from labelmill.models.weights import Weights, fetch_weights
from labelmill.settings.base import FlowSettings, LabellingSettings
from labelmill.storage import files
from labelmill.storage.index import Published
from labelmill.storage.output import claim
from labelmill.storage.plan import Plan
from labelmill.tasks.cluster import Cluster
from labelmill.tasks.pool import Pool

S = TypeVar("S", bound=FlowSettings)
L = TypeVar("L", bound=LabellingSettings)
Advance = Callable[[int], None]
Progress = Callable[[str, int, int], AbstractContextManager[Advance]]
"""Opens a progress display from a title, the total, and how much is done already."""


@dataclass
class Timing:
    seconds: float = 0.0
    computed: int = 0  # samples that went through it in this run
    cached: int = 0
    seconds_per_sample: float | None = None  # with every worker warm and busy


class Launch(NamedTuple):
    """What the command line or a Python call has set up before the flow starts."""

    cluster: Cluster
    started: float | None = None
    pool: Pool | None = None


class FlowRun(Generic[S]):
    plan: Plan  # set by planning

    def __init__(self, flow: str, settings: S, launch: Launch, progress: Progress, cleanup: ExitStack) -> None:
        self.flow, self.settings, self.progress, self.cleanup = flow, settings, progress, cleanup
        self.source, self.output = files.absolute(settings.source), files.absolute(settings.output)
        self.cache = files.absolute(getattr(settings.run, "cache", None) or f"{self.output}/cache")
        self.cluster, self.started, self._warm_pool = launch.cluster, launch.started or time.time(), launch.pool
        self.models: dict[str, Any] = {}  # each has a name and a revision
        self.timings: dict[str, Timing] = {}
        self.notes: list[str] = []  # for whoever judges the dataset; they head the report
        self.basis = ""  # what its scores and its threshold rest on: a measured calibration, or a published one
        self.fitted: dict[str, Any] = {}  # lineage of the whole-dataset models
        self._claiming, self._claimed = threading.Lock(), False
        self.results_used: list[str] = []

    def claim_output(self) -> None:
        with self._claiming:
            if not self._claimed:
                self.cleanup.enter_context(claim(self.output))
                self._claimed = True

    def scratch(self) -> str:
        self.claim_output()
        return f"{self.cache}/unpacked"

    def weights(self, model: str) -> Weights:
        if model not in self.models:
            self.models[model] = fetch_weights(model)
        return self.models[model]

    def note(self, text: str) -> None:
        self.notes.append(text)
        files.log.info("%s", text)

    @contextmanager
    def timed(self, title: str) -> Iterator[Timing]:
        timing, started = self.timings.setdefault(title, Timing()), time.perf_counter()
        yield timing
        timing.seconds += time.perf_counter() - started

    def lineage(self) -> dict[str, Any]:
        from labelmill import __version__

        settings = self.settings.model_dump(mode="json", exclude={"source": True, "output": True, "run": {"address"}})
        return {
            "flow": self.flow,
            "labelmill": __version__,
            "source": self.source,
            "preset": self.plan.preset,
            "trial": self.plan.trial,
            "models": [asdict(weights) for weights in self.models.values()],
            "fitted": self.fitted,
            "settings": settings,
        }


class Run(FlowRun[L]):
    """A run that labels."""

    # Set by planning.
    published: Published
    unplanned: Any  # an Arrow table of the samples that were rejected without being read

    @cached_property
    def pool(self) -> Pool:
        pool = self._warm_pool or Pool(self.cluster, self.settings.run)
        pool.needs_gpus = self.settings.preset != "cpu"
        pool.waits_for_a_store = any(map(files.is_remote, (self.source, self.output, self.cache)))
        return self.cleanup.enter_context(closing(pool))
