"""train-ram in the shared loop: its samples, its model, and its thresholds."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from labelmill.models.ram.importing import fitted_to
from labelmill.models.ram.network import Ram, RamArchitecture
from labelmill.models.ram.objective import TaggerBatch, Tagging
from labelmill.models.ram.thresholds import calibrate
from labelmill.models.ram.tokens import WordPieces
from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.saving import load_exactly, prefixed, under
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import named_weights
from labelmill.models.tags.prompts import label_queries
from labelmill.models.tags.views import embed_views
from labelmill.models.tags.zero_shot import typical_query
from labelmill.models.train.augment import disturb, random_crop
from labelmill.settings.predict import PredictSettings
from labelmill.settings.ram import RamSettings
from labelmill.storage.dataset.records import Record
from labelmill.storage.images import square
from labelmill.storage.model_file import ModelMetadata
from labelmill.storage.sources.examples import Example
from labelmill.tasks.metrics.rankings import label_matrices, score_rankings
from labelmill.tasks.predict.predictor import load_tensors
from labelmill.tasks.train.job import TrainingJob
from labelmill.tasks.train.ram.predictor import TagPredictor, Tags, saved_tags
from labelmill.tasks.train.recipe import ExampleTable, TrainingRecipe

_CACHED_VIEWS = 50_000  # images, which is 4 GB
_LEAST_CROP = 0.2
_VALIDATED_FROM = 0.2  # lower scores rank nowhere near a threshold, and would be millions


class TaggerRecipe(TrainingRecipe[RamSettings]):
    def __init__(self, job: TrainingJob[RamSettings], examples: ExampleTable, device: torch.device) -> None:
        super().__init__(job, examples, device)
        metadata, init, encoder = job.metadata, job.inputs["init"], job.inputs["pretrained"]
        self.starts_trained = init is not None
        self._scorer = Scorer(named_weights(metadata["scorer"]), choose_placement(self.settings.run.precision, device))
        self._pieces = WordPieces(metadata["tokenizer"]) if metadata["architecture"]["caption_layers"] else None
        words: dict = {"words": self._pieces.size} if self._pieces else {}
        architecture = RamArchitecture(**metadata["architecture"] | words)
        network = Ram(architecture, str(encoder.folder()) if encoder else None)
        self._frozen, self._side = network.encoder is None, architecture.side
        self._scored = list(dict.fromkeys([*metadata["classes"], *job.validation_part.classes]))
        if init:
            start = load_tensors(init)
            load_exactly(network, fitted_to(network, under("model", start)))
            self._tags = saved_tags(init.metadata, start, self._scored, lambda: self._scorer)
        else:
            queries = label_queries(self._scorer, self._scored, metadata["templates"])
            self._tags = Tags(self._scored, queries, torch.full((len(queries),), 0.5))
            network.decoder.spread(queries)
            if network.zero_shot:
                network.zero_shot.typical.copy_(typical_query(self._scorer, metadata["templates"]))
        self._open_threshold = 0.5
        self._columns = {name: column for column, name in enumerate(job.inputs["trained"])}
        places = {name: place for place, name in enumerate(self._scored)}
        queries = self._tags.queries[[places[name] for name in self._columns]]
        # Not a bound method, which the EMA would copy with its whole scorer.
        teacher = None if self._frozen else lambda pixels: self._scorer.embed_pixels(pixels)
        self.objective = Tagging(network, queries, teacher, len(self._pieces.prompt) if self._pieces else 0)

        rate, epochs = 5e-4 if self._frozen else 1e-4, self.settings.train.epochs
        if init:
            self.optimisation = self.plan(rate / 20, 0, shape="cosine", final=0)
        elif self._frozen:
            self.optimisation = self.plan(rate, 3000, shape="cosine")
        else:
            self.optimisation = self.plan(rate, 3000, shape="exponential", final=max(0.9**epochs, 0.005))
        # A forked reader cannot use the GPU, so there the frozen encoder sees each batch anew.
        self._caches = self._frozen and device.type == "cpu"
        self._views = lru_cache(_CACHED_VIEWS)(self._embed)

    def _square(self, example: Example) -> np.ndarray:
        return square(self.examples.image(example, self._scorer.size).picture, self._scorer.size)

    def _embed(self, number: int) -> Tensor:
        return embed_views(self._scorer, [self._square(self.examples[number])])[0].half()

    def sample(self, number: int, random: Generator, progress: float) -> tuple[Any, list[int], list[str], str]:
        example = self.examples[number]
        seen: Any
        if self._frozen:
            seen = self._views(number) if self._caches else self._square(example)
        else:
            picture = self.examples.image(example, self._side, _LEAST_CROP).picture
            seen = np.array(disturb(random_crop(picture, self._side, _LEAST_CROP, random)[0], random))
        least = self.job.parts[example["part"]].label_threshold
        names = [label["name"] for label in example["labels"] if label["score"] >= least]
        columns = [self._columns[name] for name in names]
        if not example["captions"]:
            return seen, columns, names, ", ".join(names)
        drawn, classes = int(random.integers(len(example["captions"]))), self.job.parts[example["part"]].classes
        parsed = [classes[index] for index in example["caption_tags"][drawn]] if example["caption_tags"] else names
        return seen, columns, parsed, example["captions"][drawn]

    def collate(self, samples: Sequence[Any]) -> TaggerBatch:
        seen, columns, parsed, captions = zip(*samples)
        targets = torch.zeros(len(samples), len(self._columns), dtype=torch.bool)
        for row, own in zip(targets, columns):
            row[own] = True
        pieces = (self._pieces.tags(parsed), self._pieces.captions(captions)) if self._pieces else ()
        return TaggerBatch(torch.stack(list(map(torch.as_tensor, seen))), targets, *pieces)

    def on_device(self, batch: TaggerBatch) -> TaggerBatch:
        if self._frozen and not self._caches:
            return batch._replace(seen=embed_views(self._scorer, batch.seen))
        return batch

    def export(self, objective: Tagging) -> tuple[dict[str, Tensor], ModelMetadata]:
        count = len(self.job.metadata["classes"])
        tensors = {"queries": self._tags.queries[:count], "thresholds": self._tags.thresholds[:count]}
        architecture = asdict(objective.model.architecture)
        metadata: ModelMetadata = {"architecture": architecture, "open_threshold": self._open_threshold}
        return tensors | prefixed("model", objective.model.state_dict()), metadata

    def predictor(self, objective: Tagging) -> TagPredictor:
        sections = {"decide": {"threshold": _VALIDATED_FROM}, "run": {"precision": self.settings.run.precision}}
        tags = self._tags._replace(queries=self._tags.queries.to(self.device))
        scorer = self._scorer if self._frozen else None
        return TagPredictor(objective.model, tags, self.job.metadata, scorer, PredictSettings.parse(sections))

    def score(self, examples: list[Example], records: list[Record]) -> dict[str, float]:
        """The validation figures. It also sets the thresholds that the model is saved with."""
        part = self.job.validation_part
        scores, truths = label_matrices(self._scored, examples, records, part.label_threshold)
        known = np.isin(self._scored, part.classes)
        thresholds, self._open_threshold = calibrate(scores[:, known], truths[:, known])
        self._tags.thresholds.fill_(self._open_threshold)
        self._tags.thresholds[torch.from_numpy(known)] = torch.from_numpy(thresholds).float()
        return score_rankings(scores[:, known], truths[:, known], thresholds)


RECIPE = TaggerRecipe
