"""One run of a flow: the state that its steps share."""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import Weights, fetch_weights
from labelmill.settings.base import FlowSettings, LabellingSettings
from labelmill.storage import files
from labelmill.storage.answers import Answers
from labelmill.storage.dataset.index import Lineage, Published
from labelmill.storage.output import claim
from labelmill.storage.plan import Owner, Plan, check_owner, save_plan
from labelmill.tasks.cluster.connection import Cluster
from labelmill.tasks.cluster.pool import Pool

if TYPE_CHECKING:
    import pyarrow as pa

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


class FlowRun[S: FlowSettings]:
    """What the steps of any flow share: its settings, its places, and what it has to tell."""

    def __init__(self, flow: str, settings: S, launch: Launch, progress: Progress, cleanup: ExitStack) -> None:
        self.flow, self.settings, self.progress, self.cleanup = flow, settings, progress, cleanup
        self.source, self.output = files.absolute(settings.source), files.absolute(settings.output)
        self.cache = files.absolute(getattr(settings.run, "cache", None) or f"{self.output}/cache")
        self.cluster, self.started, self._warm_pool = launch.cluster, launch.started or time.time(), launch.pool
        self.models: dict[str, Any] = {}  # each has a name and a revision
        self.timings: dict[str, Timing] = {}
        self.notes: list[str] = []  # for whoever judges the dataset; they head the report
        self.warning = ""  # what the user must hear before anything else
        self.basis = ""  # what its scores and its threshold rest on: a measured calibration, or a published one
        self.fitted: dict[str, Any] = {}  # lineage of the whole-dataset models
        self.trial = False  # whether `limit` leaves samples out
        self._claiming, self._claimed = threading.Lock(), False
        self.results_used: list[str] = []

    def earlier_owner(self) -> Owner | None:
        if f"{self.source}/".startswith(f"{self.output}/"):
            raise LabelmillError(f"{self.output} holds the source, which is never altered. Choose another output.")
        return check_owner(self.output, self.flow)

    def settle_preset(self, before: Owner | None) -> None:
        """Fill in the settings from the user's preset, or else the output's, or else the one for the cluster."""
        preset = self.settings.preset or (before.preset if before else None)
        self.preset = preset or ("gpu" if any(node.get("GPU") for node in self.cluster.nodes()) else "cpu")
        self.settings = self.settings.with_preset(self.preset)

    def check_readable(self, reasons: Iterable[str], total: int, source: str | None = None) -> None:
        """Raise if too many samples failed, which is a fault of the set-up and not of the samples."""
        counts = Counter(reasons)
        failed = counts.total()
        if failed > self.settings.run.max_unreadable * total or failed == total:
            reason, count = counts.most_common(1)[0]
            raise LabelmillError(
                f"{failed:,} of {total:,} samples of {source or self.source} cannot be used, so nothing was published. "
                f'The commonest reason ({count:,}): "{reason}". If that is expected, raise run.max_unreadable.'
            )

    def own_output(self) -> None:
        self.claim_output()
        save_plan(Owner(self.output, self.flow, self.source, self.preset, self.trial))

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

    def warn(self, text: str) -> None:
        self.warning = text
        files.log.warning("%s", text)

    @contextmanager
    def timed(self, title: str) -> Iterator[Timing]:
        timing, started = self.timings.setdefault(title, Timing()), time.perf_counter()
        yield timing
        timing.seconds += time.perf_counter() - started

    def outcome(self, folder: str, pictures: list[tuple[str, str]]) -> dict:
        """The fields that every `Outcome` has."""
        places, seconds = {"output": folder, "report": f"{folder}/report.html"}, time.time() - self.started
        return places | {"seconds": seconds, "steps": self.timings, "notes": self.notes, "pictures": pictures}

    def lineage(self) -> Lineage:
        from labelmill import __version__

        settings = self.settings.model_dump(mode="json", exclude={"source": True, "output": True, "run": {"address"}})
        return {
            "flow": self.flow,
            "labelmill": __version__,
            "source": self.source,
            "preset": self.preset,
            "trial": self.trial,
            "models": [asdict(weights) for weights in self.models.values()],
            "fitted": self.fitted,
            "settings": settings,
        }


class Run[S: LabellingSettings](FlowRun[S]):
    """A run that labels."""

    # Set by planning.
    answers: Answers
    plan: Plan
    published: Published
    unplanned: pa.Table  # the samples that were rejected without being read

    @cached_property
    def pool(self) -> Pool:
        pool = self._warm_pool or Pool(self.cluster, self.settings.run)
        pool.needs_gpus = self.settings.preset != "cpu"
        pool.waits_for_a_store = any(map(files.is_remote, (self.source, self.output, self.cache)))
        return self.cleanup.enter_context(closing(pool))


@dataclass(kw_only=True)
class Outcome(ABC):
    output: str
    report: str
    seconds: float
    steps: dict[str, Timing]
    notes: list[str]
    pictures: list[tuple[str, str]] = field(repr=False)  # a data URL, and what it shows

    @abstractmethod
    def lines(self) -> list[str]:
        """What the command prints."""


def duration(seconds: float) -> str:
    unit, length = next(((u, n) for u, n in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * n), ("s", 1))
    return f"{seconds / length:.1f} {unit}"
