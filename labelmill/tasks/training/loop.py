"""The training loop, as each worker runs it."""

import json
import math
from importlib import import_module
from typing import Any

import torch

from labelmill.errors import LabelmillError
from labelmill.memory import keep_freed_memory, loading
from labelmill.models.saving import to_bytes
from labelmill.models.training.group import gathered, rank_and_count
from labelmill.models.training.learner import Learner
from labelmill.storage import files
from labelmill.storage.saved import MODEL_FILE
from labelmill.tasks.prediction.predicting import predict_each
from labelmill.tasks.training.batches import Batches
from labelmill.tasks.training.course import Course, Examples
from labelmill.tasks.training.journal import Journal
from labelmill.tasks.training.planning import Job

_CURVE_POINTS, _MOST_STEPS_PER_POINT = 200, 100
_SHOWN = 12


def train(job: Job, device: torch.device, readers: int = 0) -> None:
    """Leaves the model and `outcome.json` in the job's folder."""
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    (rank, workers), settings = rank_and_count(), job.settings
    torch.manual_seed(settings.run.seed)
    with loading():
        course: Course = import_module(job.course).COURSE(job, Examples(f"{job.folder}/training.parquet"), device)
        learner = Learner(course.objective, course.optimisation, device, settings.run.precision)
    journal, validation = Journal(job, learner, writes=rank == 0), Examples(f"{job.folder}/validation.parquet")

    def validate() -> list[Any]:
        own = (validation[number] for number in range(rank, len(validation), workers))
        found = gathered(list(predict_each(course.predictor(learner.averaged), own)))
        journal.kept["failures"] |= {record["id"]: record["error"] for _, record in found if "error" in record}
        if not (found := [pair for pair in found if "error" not in pair[1]]):
            raise LabelmillError(f'No validation image can be used: "{min(journal.kept["failures"].values())}".')
        journal.add("validation", course.score(*map(list, zip(*found))))
        return found[:: math.ceil(len(found) / _SHOWN)]

    if course.starts_trained and not learner.steps_done:
        validate()
    interval = min(_MOST_STEPS_PER_POINT, math.ceil(job.steps / _CURVE_POINTS))
    count = min(settings.train.validations, settings.train.epochs)
    validated_at = {job.steps * number // count for number in range(1, count)}
    losses, failures = [], dict[str, str]()
    for batch, unreadable in Batches(course).starting_at(learner.steps_done, readers):
        torch.manual_seed(hash((settings.run.seed, learner.steps_done, rank)) % 2**63)  # for dropout
        losses.append(learner.step(course.on_device(batch)))
        failures |= unreadable
        if learner.steps_done in validated_at:
            validate()
        if learner.steps_done % interval == 0 or learner.steps_done == job.steps:
            journal.add("training", _means(losses, learner.steps_done))
            journal.kept["failures"] |= dict(gathered(list(failures.items())))
            losses, failures = [], {}
            journal.save_if_due()
    shown = validate()
    journal.close()
    if rank == 0:
        tensors, about = course.export(learner.averaged)
        about = job.about | about | {"metrics": journal.kept["validation"][-1]}
        files.write(f"{job.folder}/{MODEL_FILE}", to_bytes(tensors, about))
        files.write(f"{job.folder}/outcome.json", json.dumps(journal.kept | {"shown": shown}).encode())


def _means(losses: list[dict[str, torch.Tensor]], step: int) -> dict[str, float]:
    means = {name: torch.stack([one[name] for one in losses]).mean().item() for name in losses[0]}
    if not math.isfinite(means["loss"]):
        raise LabelmillError(f"Training diverged by step {step:,}: the loss is not a number. Lower train.rate.")
    return means
