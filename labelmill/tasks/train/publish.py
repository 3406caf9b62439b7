"""The last step of every training flow: the report, the metrics, and the model in its place."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from labelmill.storage import files
from labelmill.storage.dataset.records import LabelledSample, Record, reject_table
from labelmill.storage.model_file import MODEL_FILE, replace_model
from labelmill.storage.sources.examples import sample_of
from labelmill.tasks.report.page import render
from labelmill.tasks.report.pictures import Card, Exhibit, draw_card
from labelmill.tasks.run import FlowRun, Outcome, duration
from labelmill.tasks.train.job import TrainingData, TrainingJob
from labelmill.tasks.train.ray_train import headline

_SHOWN_FROM, _SHOWN_LABELS = 0.25, 8
_PICTURES, _CHARTED_FIGURES = 4, 3


@dataclass(kw_only=True)
class TrainingSummary(Outcome):
    preset: str
    images: int
    rejected: int
    metrics: dict[str, float]
    projected_seconds: float | None  # of a trial, for the whole source

    def lines(self) -> list[str]:
        trained = f"Trained on {self.images:,} images; {self.rejected:,} rejected. Took {duration(self.seconds)}."
        projected = [f"Projected for all images: {duration(self.projected_seconds)}."] if self.projected_seconds else []
        validated = f"Validation: {headline(self.metrics, 6)}"
        return [trained, validated, *projected, f"Run: {self.output}", f"Report: {self.report}"]


class Chart(NamedTuple):
    title: str
    points: str  # in a box of 400 x 120
    low: float
    high: float
    last: float


def publish_model(run: FlowRun, job: TrainingJob, data: TrainingData) -> TrainingSummary:
    outcome = json.loads(files.read(f"{job.folder}/outcome.json"))
    run.check_readable(outcome["failures"].values(), job.count + len(data.validation))
    rejects = sorted({*data.rejects, *outcome["failures"].items()})
    if rejects:
        run.note(f'{len(rejects):,} images could not be used, such as {rejects[0][0]}: "{rejects[0][1]}".')
    first, metrics = outcome["validation"][0], _figures(outcome["validation"][-1])
    before = _figures(first) if first["step"] == 0 else None
    cards = list(filter(None, (_card(*pair) for pair in outcome["shown"])))
    summary = TrainingSummary(
        **run.outcome(run.output, [(card.picture, card.legend) for card in cards[:_PICTURES]]),
        preset=run.preset,
        images=job.count,
        rejected=len(rejects),
        metrics=metrics,
        projected_seconds=outcome["seconds"] * data.whole_count / job.count if run.trial else None,
    )
    curves = {kind: outcome[kind] for kind in ("training", "validation")}
    charted = {"training": list(_figures(curves["training"][0])), "validation": list(metrics)[:_CHARTED_FIGURES]}
    charts = [_chart(kind, curves[kind], name, job.steps) for kind in charted for name in charted[kind]]
    lineage = job.metadata["lineage"]
    page = render("training.html", lineage, summary=summary, job=job, before=before, charts=charts, cards=cards)
    written = {"metrics": metrics, "before": before, **curves, "lineage": lineage}
    replace_model(run.output, files.read(f"{job.folder}/{MODEL_FILE}"), job.metadata["id"])
    files.write(f"{run.output}/metrics.json", json.dumps(written, indent=1).encode())
    files.write(f"{run.output}/rejected.parquet", files.table_bytes(reject_table(rejects)))
    files.write(summary.report, page.encode())
    files.remove(f"{job.folder}/checkpoint.safetensors")
    return summary


def _figures(point: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in point.items() if name != "step"}


def _card(example: Record, record: Record) -> Card | None:
    """A picture of one prediction. An early model scores everything low, so its best guess is always shown."""
    least = min(_SHOWN_FROM, max((label["score"] for label in record["labels"]), default=0))
    labels, regions = ([one for one in record[kind] if one["score"] >= least] for kind in ("labels", "regions"))
    known = ", ".join(label["name"] for label in example["labels"] if label["score"] >= 0.5)
    record = record | {"labels": labels[:_SHOWN_LABELS], "regions": regions, "captions": [f"Labelled: {known}"]}
    return draw_card(0, Exhibit(LabelledSample(sample_of(example), None, record, [])))


def _chart(kind: str, curve: list[dict[str, float]], name: str, steps: int) -> Chart:
    values = [point[name] for point in curve]
    low, high = min(0, *values), max(values)
    points = (f"{400 * one['step'] / steps:.1f},{120 * (high - one[name]) / (high - low or 1):.1f}" for one in curve)
    return Chart(f"{kind.capitalize()} {name}", " ".join(points), low, high, values[-1])
