"""Turn a work shard's raw results into records and rejects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from labelmill.storage.cache import Row, read_rows
from labelmill.storage.plan import Plan, WorkShard, read_samples
from labelmill.storage.samples import Record, Sample, Verdict
from labelmill.tasks.staging import Results, result_urls


class Section(Protocol):
    """An engine's own part of the report."""

    template: str

    def add(self, kept: "list[Labelled]") -> None: ...

    def values(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Decider:
    """The last, cheap step of an engine."""

    stages: Sequence[Results | None]
    columns: Sequence[str]  # those that `decide` reads
    decide: Callable[[Sample, Row], Verdict]
    classes: list[str]
    label_indices: dict[str, int]  # of the source's own labels, for KEY.cls
    threshold: float | None = None  # the score that a label or a box needed, for the summary
    boxes: bool = False  # its regions are hard boxes, which the report shows even when they are dropped
    likely: float = 0.5  # the score from which a label is to be believed; only soft labels are kept below it
    section: Section | None = None


class Labelled(NamedTuple):
    sample: Sample
    checksum: int | None
    record: Record
    dropped: list[dict[str, Any]]


class Decided(NamedTuple):
    kept: list[Labelled]
    failed: list[tuple[str, str]]  # id and reason: could not be read
    declined: list[tuple[Labelled, str]]  # rejected by the engine, and why


def decide_shard(plan: Plan, decider: Decider, shard: WorkShard) -> Decided:
    rows = read_rows(result_urls(shard, *decider.stages), ["width", "height", "checksum", *decider.columns])
    decided = Decided([], [], [])
    for sample in read_samples(plan.url(shard)):
        row = rows[sample.id]
        if row["error"]:
            decided.failed.append((sample.id, row["error"]))
            continue
        verdict = decider.decide(sample, row)
        record = {
            "id": sample.id,
            "width": row["width"],
            "height": row["height"],
            "captions": sample.captions or [],
            "labels": verdict.labels,
            "regions": verdict.regions,
            **verdict.fields,
        }
        labelled = Labelled(sample, row["checksum"], record, verdict.dropped)
        if verdict.reason:
            decided.declined.append((labelled, verdict.reason))
        else:
            decided.kept.append(labelled)
    return decided
