"""One worker's share of every batch. A batch depends on its step alone, not on the workers or on where a run began."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.train.group import rank_and_count
from labelmill.storage import files
from labelmill.tasks.train.recipe import TrainingRecipe

_TRIES = 100


class Batches(Dataset):
    """One worker's batches by step, each with the images that were found unreadable."""

    def __init__(self, recipe: TrainingRecipe) -> None:
        self._recipe, self._job, self._seed = recipe, recipe.job, recipe.settings.run.seed % 2**32
        self._rank, self._workers = rank_and_count()
        self._requests = max(files.concurrency(part.source) for part in self._job.parts)

    def __getitem__(self, step: int) -> tuple[Any, dict[str, str]] | LabelmillError:
        epoch, batch = divmod(step, self._job.steps_per_epoch)
        size, order = self._job.settings.train.batch_size, _order(self._seed, epoch, self._job.count)

        def sample(place: int) -> Any:
            random = np.random.default_rng([self._seed, epoch, place])
            number = int(order[place % len(order)])
            for _ in range(_TRIES):
                try:
                    return self._recipe.sample(number, random, step / self._job.steps)
                except BadSample as failure:
                    number, cause = int(random.integers(len(order))), failure
            raise LabelmillError(f'Hardly any training image can be used. One reason: "{cause}".')

        try:
            places = range(batch * size, (batch + 1) * size)[self._rank :: self._workers]
            samples = list(files.prefetch_map(sample, places, self._requests))
        except LabelmillError as error:
            return error  # a reader process would bury its message in a traceback
        failures = self._recipe.examples.failures
        return self._recipe.collate(samples), {name: failures.pop(name) for name in list(failures)}

    def starting_at(self, step: int, readers: int) -> Iterator[tuple[Any, dict[str, str]]]:
        """The batches from `step` on. A GPU gets `readers` processes ahead of it, and a CPU one thread."""
        steps = range(step, self._job.steps)
        batches: Any = files.prefetch_map(self.__getitem__, steps, threads=1)
        if readers:
            options: Any = {"num_workers": readers, "multiprocessing_context": "fork", "collate_fn": lambda one: one}
            batches = DataLoader(self, None, sampler=steps, pin_memory=self._recipe.device.type == "cuda", **options)
        for batch in batches:
            if isinstance(batch, LabelmillError):
                raise batch
            yield batch


@lru_cache(2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
