"""What one kind of model adds to the shared training loop. This runs in the workers, and imports torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from labelmill.errors import BadSample
from labelmill.models.train.group import rank_and_count
from labelmill.models.train.learner import Objective, Optimisation
from labelmill.settings.training import TrainingSettings
from labelmill.storage import files
from labelmill.storage.dataset.records import Record
from labelmill.storage.images import Decoded
from labelmill.storage.model_file import ModelMetadata
from labelmill.storage.sources.examples import Example, load_image
from labelmill.tasks.predict.predictor import Predictor
from labelmill.tasks.train.job import TrainingJob

_OWN_NORMS = 32  # images per worker, from which its own BatchNorm statistics are good, and quicker


class ExampleTable:
    """The examples of a job. Rows stay in Arrow, which forked readers share, and images are read on demand."""

    def __init__(self, url: str) -> None:
        self.table = files.read_table(url)
        self.failures: dict[str, str] = {}  # why images could not be read, by id

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, number: int) -> Example:
        return self.table.slice(number, 1).to_pylist()[0]

    def image(self, example: Example, side: int, least_crop: float = 1) -> Decoded:
        """An example's image, large enough that a crop of `least_crop` of its area has `side` pixels a side."""
        try:
            return load_image(example, round(side / math.sqrt(least_crop)) if least_crop else 0)
        except BadSample as failure:
            self.failures[example["id"]] = str(failure)
            raise


class TrainingRecipe[S: TrainingSettings](ABC):
    objective: Objective
    optimisation: Optimisation
    starts_trained = False  # if so, it is validated before the first step too

    def __init__(self, job: TrainingJob[S], examples: ExampleTable, device: torch.device) -> None:
        self.job, self.settings, self.examples, self.device = job, job.settings, examples, device

    def plan(self, rate: float, longest_warm_up: int, **rest: Any) -> Optimisation:
        """The optimisation, at `rate` unless the user gave one. Warm-up takes at most a tenth of a run."""
        train, steps = self.settings.train, self.job.steps
        warm_up = min(longest_warm_up, steps // 10)
        _, workers = rank_and_count()
        rest |= {"optimiser": train.optimiser, "shared_norms": workers > 1 and train.batch_size < _OWN_NORMS * workers}
        return Optimisation(train.rate or rate, train.decay, steps, warm_up, **rest)

    @abstractmethod
    def sample(self, number: int, random: Generator, progress: float) -> Any:
        """One augmented example, which depends on these arguments alone. Runs on any thread; may raise BadSample."""

    @abstractmethod
    def collate(self, samples: Sequence[Any]) -> Any:
        """The batch that the objective takes."""

    def on_device(self, batch: Any) -> Any:
        """Any work on a batch that needs the GPU, which a reader cannot use."""
        return batch

    @abstractmethod
    def export(self, objective: Any) -> tuple[dict[str, Tensor], ModelMetadata]:
        """The model's file: its tensors, and what it adds to the job's description."""

    @abstractmethod
    def predictor(self, objective: Any) -> Predictor:
        """A predictor for validation, which keeps low scores too."""

    @abstractmethod
    def score(self, examples: list[Example], records: list[Record]) -> dict[str, float]:
        """The validation figures. The first is the headline."""
