"""Turn a work shard's raw results into records and rejects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from labelmill.storage.answers import AnsweredImage, Answers, ImageRef
from labelmill.storage.cache import Row, read_rows
from labelmill.storage.dataset.index import Quality
from labelmill.storage.dataset.records import Fields, LabelledSample, Record, Verdict
from labelmill.storage.plan import Plan, WorkShard, read_samples
from labelmill.storage.samples import Sample
from labelmill.tasks.pipeline.results import Results, result_urls
from labelmill.tasks.pipeline.stage import IMAGE_COLUMNS
from labelmill.tasks.report.tally import ReportSection
from labelmill.tasks.review.calibration import Curve
from labelmill.tasks.review.overrule import Overruling


@dataclass(frozen=True)
class Decider:
    """The last, cheap step of an engine."""

    stages: Sequence[Results | None]
    columns: Sequence[str]  # those that `decide` reads
    decide: Callable[..., Verdict]  # of a sample and its row
    classes: list[str]
    label_indices: dict[str, int]  # of the source's own labels, for KEY.cls
    threshold: float | None = None  # the score that a label or a box needed, for the summary
    boxes: bool = False  # its regions are hard boxes, which the report shows even when they are dropped
    label_threshold: float = 0.5  # the score from which a label is to be believed; only soft labels are kept below it
    section: ReportSection | None = None
    fields: Fields = ()  # the annotations' columns for what its verdicts add to a record
    quality: Quality | None = None
    listed: list[str] | None = None  # the classes to keep, if the user has fixed them. Otherwise answers may add some.
    calibrates: bool = False  # whether `decide` takes a `curve` for its scores
    # Set from a person's answers, and not by the engine.
    answers: Answers | None = None
    curve: Curve | None = None
    held_out_curves: Mapping[str, Curve] = field(default_factory=dict)  # by id: fitted without that image's answers

    def verdict(self, sample: Sample, row: Row, curve: Curve | None) -> Verdict:
        return self.decide(sample, row, curve=curve) if curve else self.decide(sample, row)

    def overruled(self, sample: Sample, verdict: Verdict, said: AnsweredImage) -> tuple[Sample, Verdict]:
        if (index := self._indices.get(said.original or "")) is not None:
            sample = sample._replace(label=next((one for one, own in self.label_indices.items() if own == index), None))
        return sample, Overruling(verdict, self._indices, self.boxes, self.listed is not None).by(said)

    @cached_property
    def _indices(self) -> dict[str, int]:
        wanted = set(self.classes if self.listed is None else self.listed)
        return {name: index for index, name in enumerate(self.classes) if name in wanted}


class Decided(NamedTuple):
    kept: list[LabelledSample]
    failed: list[tuple[str, str]]  # id and reason: could not be read
    declined: list[tuple[LabelledSample, str]]  # rejected by the engine, and why
    unreviewed: list[tuple[ImageRef, Record]]  # what the models say, before any answer about its labels


def rows_of(plan: Plan, decider: Decider, shard: WorkShard) -> Iterator[tuple[Sample, Row]]:
    rows = read_rows(result_urls(shard, *decider.stages), [*dict(IMAGE_COLUMNS), *decider.columns])
    return ((sample, rows[sample.id]) for sample in read_samples(plan.url(shard)))


def image_ref(shard: WorkShard, sample: Sample, row: Row) -> ImageRef:
    return ImageRef(sample.id, sample.size, row["checksum"], shard.name)


def decide_shard(plan: Plan, decider: Decider, shard: WorkShard) -> Decided:
    decided = Decided([], [], [], [])
    for sample, row in rows_of(plan, decider, shard):
        if row["error"]:
            decided.failed.append((sample.id, row["error"]))
            continue
        image = image_ref(shard, sample, row)
        unreviewed = verdict = decider.verdict(sample, row, decider.curve)
        if said := decider.answers and decider.answers.about(image):
            unreviewed = decider.verdict(sample, row, decider.held_out_curves.get(sample.id))
            sample, verdict = decider.overruled(sample, verdict, said)
        if not verdict.fields.get("example"):
            decided.unreviewed.append((image, vars(unreviewed) | unreviewed.fields))
        record = {"id": sample.id, "width": row["width"], "height": row["height"], "captions": sample.captions or []}
        record |= {"labels": verdict.labels, "regions": verdict.regions, **verdict.fields}
        if decider.answers:
            record["regions"] = [{"source": "model"} | region for region in verdict.regions]
            record.setdefault("example", False)
        labelled = LabelledSample(sample, row["checksum"], record, verdict.dropped)
        if verdict.reason:
            decided.declined.append((labelled, verdict.reason))
        else:
            decided.kept.append(labelled)
    return decided
