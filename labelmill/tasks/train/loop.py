"""The training loop, as each worker runs it."""

import json
import math
from importlib import import_module
from typing import Any

import torch

from labelmill.errors import LabelmillError
from labelmill.memory import keep_freed_memory, loading
from labelmill.models.shared.saving import to_bytes
from labelmill.models.train.group import gathered, rank_and_count
from labelmill.models.train.learner import Learner
from labelmill.storage import files
from labelmill.storage.model_file import MODEL_FILE
from labelmill.tasks.predict.command import predict_each
from labelmill.tasks.predict.predictor import trainer_package
from labelmill.tasks.train.batches import Batches
from labelmill.tasks.train.checkpoints import Checkpointer
from labelmill.tasks.train.job import TrainingJob
from labelmill.tasks.train.recipe import ExampleTable, TrainingRecipe

_CURVE_POINTS, _MOST_STEPS_PER_POINT = 200, 100
_SHOWN = 12


def train(job: TrainingJob, device: torch.device, readers: int = 0) -> None:
    """Train to the end, and leave the model and `outcome.json` in the job's folder."""
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    (rank, workers), settings = rank_and_count(), job.settings
    torch.manual_seed(settings.run.seed)
    with loading():
        module = import_module(f"{trainer_package(job.metadata)}.recipe")
        recipe: TrainingRecipe = module.RECIPE(job, ExampleTable(f"{job.folder}/training.parquet"), device)
        learner = Learner(recipe.objective, recipe.optimisation, device, settings.run.precision)
    checkpointer = Checkpointer(job, learner, writes=rank == 0)
    validation = ExampleTable(f"{job.folder}/validation.parquet")

    def validate() -> list[Any]:
        own = (validation[number] for number in range(rank, len(validation), workers))
        found = gathered(list(predict_each(recipe.predictor(learner.ema), own)))
        checkpointer.history["failures"] |= {record["id"]: record["error"] for _, record in found if "error" in record}
        if not (found := [pair for pair in found if "error" not in pair[1]]):
            reason = min(checkpointer.history["failures"].values())
            raise LabelmillError(f'No validation image can be used: "{reason}".')
        checkpointer.add("validation", recipe.score(*map(list, zip(*found))))
        return found[:: math.ceil(len(found) / _SHOWN)]

    if recipe.starts_trained and not learner.steps_done:
        validate()
    interval = min(_MOST_STEPS_PER_POINT, math.ceil(job.steps / _CURVE_POINTS))
    count = min(settings.train.validations, settings.train.epochs)
    validated_at = {job.steps * number // count for number in range(1, count)}
    losses, failures = [], dict[str, str]()
    for batch, unreadable in Batches(recipe).starting_at(learner.steps_done, readers):
        torch.manual_seed(hash((settings.run.seed, learner.steps_done, rank)) % 2**63)  # for dropout
        losses.append(learner.step(recipe.on_device(batch)))
        failures |= unreadable
        if learner.steps_done in validated_at:
            validate()
        if learner.steps_done % interval == 0 or learner.steps_done == job.steps:
            checkpointer.add("training", _means(losses, learner.steps_done))
            checkpointer.history["failures"] |= dict(gathered(list(failures.items())))
            losses, failures = [], {}
            checkpointer.save_if_due()
    shown = validate()
    checkpointer.close()
    if rank == 0:
        tensors, metadata = recipe.export(learner.ema)
        metadata = job.metadata | metadata | {"metrics": checkpointer.history["validation"][-1]}
        files.write(f"{job.folder}/{MODEL_FILE}", to_bytes(tensors, metadata))
        files.write(f"{job.folder}/outcome.json", json.dumps(checkpointer.history | {"shown": shown}).encode())


def _means(losses: list[dict[str, torch.Tensor]], step: int) -> dict[str, float]:
    means = {name: torch.stack([one[name] for one in losses]).mean().item() for name in losses[0]}
    if not math.isfinite(means["loss"]):
        raise LabelmillError(f"Training diverged by step {step:,}: the loss is not a number. Lower train.rate.")
    return means
