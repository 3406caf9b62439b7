"""Fit the scoring to a sample of the dataset, and the stage that applies it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from labelmill.models.objects.candidates import Candidates
from labelmill.models.objects.population import Crowd
from labelmill.models.shared.calibration import Logistic
from labelmill.settings.ground import GroundSettings
from labelmill.storage import files
from labelmill.storage.cache import Row, read_rows, result_digest
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.ground.boxes import NUMBERS
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.find import FindObjects
from labelmill.tasks.ground.objects.scoring import FLOOR, Fit
from labelmill.tasks.ground.objects.setup import ObjectSetup
from labelmill.tasks.ground.objects.teach import held_out_candidates
from labelmill.tasks.pipeline.fit import kept_from_before, note_fitted, sample_of_plan
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.pipeline.stage import Stage
from labelmill.tasks.run import Run

FIT_SCORES = "Fit the scores"
_VERSION = 1  # raise it when the same candidates would give another fit
_SAMPLE = 2000


def fit_scores(run: Run[GroundSettings], setup: ObjectSetup, finding: FindObjects, found: Results) -> ScoreObjects:
    """The stage, with its fit. An earlier run's is kept if only the images differ."""
    stored = run.settings.grounder
    stage = partial(ScoreObjects, floor=FLOOR if stored.floor is None else stored.floor, per_class=stored.per_phrase)
    recipe = files.fingerprint([_VERSION, finding.identity(), setup.weights])
    with run.timed(FIT_SCORES):
        if url := kept_from_before(run, "scores", recipe):
            return stage(url)
        sample = [(found[shard], one.id) for shard, one in sample_of_plan(run.plan, _SAMPLE)]
        content = files.fingerprint([recipe, [(result_digest(result), name) for result, name in sample]])
        if files.describe(url := f"{run.output}/fitted/scores-{content}.safetensors") is None:
            examples = setup.examples.images if setup.examples else []
            run.pool.call(partial(_fit, setup.weights, finding, sample, examples, url), FIT_SCORES)
        note_fitted(run, "scores", recipe, url)
    return stage(url)


def _fit(
    weights: dict[str, Logistic],
    finding: FindObjects,
    sample: list[tuple[str, str]],
    examples: list[LabelledImage],
    url: str,
) -> None:
    from threadpoolctl import threadpool_limits

    wanted, rows = {name for _, name in sample}, dict[str, Row]()
    for some in files.prefetch_map(lambda one: read_rows([one]), dict(sample), min(4, files.concurrency(url))):
        rows |= {name: row for name, row in some.items() if name in wanted and not row["error"]}
    crowd = _crowd([rows[name] for _, name in sample if name in rows])
    held_out = held_out_candidates(finding.head) if finding.head else []
    with threadpool_limits(1):  # threads would add in varying order
        files.write(url, Fit.of(weights, len(finding.networks.prompts), crowd, examples, held_out).to_bytes())


def _crowd(rows: list[Row]) -> Crowd:
    rows = rows or [{"candidates": b"", "checksum": 0}]
    return Crowd.of([Candidates.from_bytes(row["candidates"]) for row in rows], [row["checksum"] for row in rows])


@dataclass
class ScoreObjects(Stage):
    name: ClassVar = "objects"
    title: ClassVar = "Score the objects"
    reads_images: ClassVar = False
    reads: ClassVar = ("candidates",)
    # Best first, with four corners to a box, as fractions.
    columns: ClassVar = [("boxes", NUMBERS), ("classes", pa.list_(pa.int32())), ("scores", pa.list_(pa.float64()))]

    fit: str
    floor: float
    per_class: int | None

    def identity(self) -> object:
        return Stage.identity(replace(self, fit=self.fit.rpartition("/")[2]))

    def load(self) -> None:
        self._scoring = Fit.from_bytes(files.read(self.fit)).scoring

    def process(self, batch: list[Item]) -> list[Row]:
        return [self._row(item.row) for item in batch]  # one by one, so that no rounding depends on the batch

    def _row(self, row: Row) -> Row:
        [found] = self._scoring(_crowd([row]), self.floor)
        if self.per_class:
            found = found.take(np.tril(found.classes[:, None] == found.classes).sum(1) <= self.per_class)
        return dict(zip(dict(self.columns), (field.ravel().tolist() for field in found)))
