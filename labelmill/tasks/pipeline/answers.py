"""Bring a person's answers into an engine's decider: they calibrate its scores, and overrule its verdicts."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from labelmill.storage import files
from labelmill.storage.answers import AnsweredImage, answers_url
from labelmill.storage.dataset.records import REGIONS_WITH_SOURCE, Verdict
from labelmill.storage.plan import WorkShard
from labelmill.tasks.pipeline.decide import Decider, image_ref, rows_of
from labelmill.tasks.review.calibration import FEWEST_ANSWERS, fit_curve
from labelmill.tasks.run import Run

_FOLDS = 5


def with_answers(run: Run, decider: Decider) -> Decider:
    answers, url = run.answers, answers_url(run.output)
    if not answers.images:
        return decider
    with run.timed("Read the answers"):
        answered = sorted(_answered(run, decider), key=lambda pair: pair[0].id)
    run.fitted["answers"] = {"digest": files.fingerprint(answers.model_dump())}
    unused = len(answers.images) - len(answered)
    rest = f" {unused:,} more are not among this run's images, or have changed." if unused else ""
    run.note(f"{url} has a person's word on {len(answered):,} images, and it stands.{rest}")

    names = dict.fromkeys(name for said, _ in answered for name in said.names())
    if decider.listed is None:
        decider = replace(decider, classes=list(dict.fromkeys([*decider.classes, *names])))
    fields = [*decider.fields, REGIONS_WITH_SOURCE, ("example", pa.bool_())]
    decider = replace(decider, answers=answers, fields=fields)
    return _calibrated(run, decider, answered) if decider.calibrates else decider


def _answered(run: Run, decider: Decider) -> Iterator[tuple[AnsweredImage, Verdict]]:
    """The answered images of this run, each with the models' verdict."""
    ids = pa.array(run.answers.by_id, pa.string())

    def of_shard(shard: WorkShard) -> list[tuple[AnsweredImage, Verdict]]:
        if not pc.any(pc.is_in(files.read_table(run.plan.url(shard), ["id"])["id"], ids)).as_py():
            return []
        readable = ((sample, row) for sample, row in rows_of(run.plan, decider, shard) if not row["error"])
        pairs = ((run.answers.about(image_ref(shard, sample, row)), sample, row) for sample, row in readable)
        return [(said, decider.decide(sample, row)) for said, sample, row in pairs if said]

    for some in files.prefetch_map(of_shard, run.plan.shards, min(4, files.concurrency(run.cache))):
        yield from some


def _calibrated(run: Run, decider: Decider, answered: list[tuple[AnsweredImage, Verdict]]) -> Decider:
    points = []
    for number, (said, verdict) in enumerate(answered):
        # A score of 1 is no model's: it is a caption's word, or a hard label whose region has the real one.
        scored = [one for one in (*verdict.labels, *verdict.regions, *verdict.dropped) if 0 < one["score"] < 1]
        for answer in said.answers:
            if scores := [one["score"] for one in scored if one["name"] == answer.name]:
                points.append((number % _FOLDS, (max(scores), answer.right)))
    if len(points) < FEWEST_ANSWERS:
        return decider
    curve, *held_out = (fit_curve([one for own, one in points if own != fold]) for fold in range(-1, _FOLDS))
    run.fitted["answers"]["calibration"] = curve._asdict()
    moves = " and ".join(f"{score} has become {curve(score):.2f}" for score in (0.7, 0.9))
    run.basis = f"Scores are calibrated on {len(points):,} answers about these images: {moves}."
    curves = {said.id: held_out[number % _FOLDS] for number, (said, _) in enumerate(answered)}
    return replace(decider, curve=curve, held_out_curves=curves)
