"""Turn a work shard's raw results into records and rejects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labelmill.storage.cache import Row, read_rows
from labelmill.storage.dataset.index import Quality
from labelmill.storage.dataset.records import Fields, LabelledSample, Verdict
from labelmill.storage.plan import Plan, WorkShard, read_samples
from labelmill.storage.samples import Sample
from labelmill.tasks.pipeline.results import Results, result_urls
from labelmill.tasks.pipeline.stage import IMAGE_COLUMNS
from labelmill.tasks.report.tally import ReportSection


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
    label_threshold: float = 0.5  # the score from which a label is to be believed; only soft labels are kept below it
    section: ReportSection | None = None
    fields: Fields = ()  # the annotations' columns for what its verdicts add to a record
    quality: Quality | None = None


class Decided(NamedTuple):
    kept: list[LabelledSample]
    failed: list[tuple[str, str]]  # id and reason: could not be read
    declined: list[tuple[LabelledSample, str]]  # rejected by the engine, and why


def decide_shard(plan: Plan, decider: Decider, shard: WorkShard) -> Decided:
    rows = read_rows(result_urls(shard, *decider.stages), [*dict(IMAGE_COLUMNS), *decider.columns])
    decided = Decided([], [], [])
    for sample in read_samples(plan.url(shard)):
        row = rows[sample.id]
        if row["error"]:
            decided.failed.append((sample.id, row["error"]))
            continue
        verdict = decider.decide(sample, row)
        record = {"id": sample.id, "width": row["width"], "height": row["height"], "captions": sample.captions or []}
        record |= {"labels": verdict.labels, "regions": verdict.regions, **verdict.fields}
        labelled = LabelledSample(sample, row["checksum"], record, verdict.dropped)
        if verdict.reason:
            decided.declined.append((labelled, verdict.reason))
        else:
            decided.kept.append(labelled)
    return decided
