"""train-classifier in the shared loop: its targets, its model, and how it is scored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.classifier.network import Classification, Classifier, ClassifierBatch, mixed
from labelmill.models.relabel.teacher import read_relabel_map
from labelmill.models.shared.pooling import box_weights, pool
from labelmill.models.shared.saving import prefixed, under
from labelmill.models.train.augment import Box, random_crop
from labelmill.settings.classifier import ClassifierSettings
from labelmill.settings.predict import PredictSettings
from labelmill.storage.dataset.records import Record
from labelmill.storage.label_maps import read_map
from labelmill.storage.model_file import ModelMetadata
from labelmill.storage.sources.examples import Example
from labelmill.tasks.metrics.rankings import SCORED_FROM, score_classes
from labelmill.tasks.pipeline.classes import imagenet_names
from labelmill.tasks.predict.predictor import load_tensors
from labelmill.tasks.train.classifier.predictor import LabelPredictor
from labelmill.tasks.train.examples import count_names
from labelmill.tasks.train.job import TrainingJob
from labelmill.tasks.train.recipe import ExampleTable, TrainingRecipe

_NEW_HEAD_RATE = 3e-3


class ClassifierRecipe(TrainingRecipe[ClassifierSettings]):
    def __init__(self, job: TrainingJob[ClassifierSettings], examples: ExampleTable, device: torch.device) -> None:
        super().__init__(job, examples, device)
        self._classes, init, weights = job.metadata["classes"], job.inputs["init"], job.inputs["pretrained"]
        self._columns = {name: column for column, name in enumerate(self._classes)}
        self._described = self._describe()
        network = Classifier(self._described, len(self._classes), str(weights.folder()) if weights else None)
        is_imagenet = self._classes == imagenet_names()
        head_is_trained = weights is not None and is_imagenet and weights.config().get("num_classes") == 1000
        if not head_is_trained:
            self._start_at_the_base_rates(network)
        if init:
            self._continue(network, under("model", load_tensors(init)), init.metadata["classes"])
            head_is_trained = set(self._classes) <= set(init.metadata["classes"])
        self.starts_trained, pretrained = head_is_trained, bool(init or weights)
        weights_in_order, head = list(network.named_parameters()), network.head_names()
        frozen = int(len(weights_in_order) * self.settings.model.frozen) if pretrained else 0
        for name, parameter in weights_in_order[:frozen]:
            parameter.requires_grad_(name in head)
        # Other networks are ruined by the steps that one with BatchNorms needs.
        normed = any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
        rate = 1e-3 if not pretrained else 5e-5 if head_is_trained else 5e-4 if normed else 1e-4
        self.objective = Classification(network, _NEW_HEAD_RATE / rate if pretrained and not head_is_trained else 1)
        rate *= 20 if self.settings.train.optimiser == "sgd" else 1
        self.optimisation = self.plan(rate, 5 * job.steps_per_epoch, shape="cosine", clip=10)

    def _describe(self) -> dict[str, Any]:
        import timm

        described = self.job.metadata["architecture"]
        if not timm.is_model(described["architecture"]):
            raise LabelmillError(
                f"model.name: timm has no architecture {described['architecture']!r}. A hub id has a slash."
            )
        usual = timm.get_pretrained_cfg(described["architecture"].partition(".")[0])
        described = {"mean": usual.mean, "std": usual.std, "side": usual.input_size[-1]} | described
        side = self.settings.model.resolution or described["side"]
        return described | {"side": side, "fixed_side": usual.fixed_input_size}

    @torch.no_grad()
    def _start_at_the_base_rates(self, network: Classifier) -> None:
        """Start the head at each class's frequency, or the first steps would spoil the features to learn that."""
        counts = count_names(self.examples.table, "labels")
        rates = torch.tensor([(counts[name] + 0.5) / (len(self.examples) + 1) for name in self._classes])
        for name in network.head_names():
            network.get_parameter(name).copy_(rates.logit(1e-6) if name.endswith("bias") else torch.zeros(()))

    @torch.no_grad()
    def _continue(self, network: Classifier, start: dict[str, Tensor], known: list[str]) -> None:
        shared = [(self._columns[name], row) for row, name in enumerate(known) if name in self._columns]
        for name in network.head_names():
            head = network.get_parameter(name).clone()
            head[[column for column, _ in shared]] = start[name][[row for _, row in shared]]
            start[name] = head
        try:
            network.load_state_dict(start)
        except RuntimeError:
            raise LabelmillError("model.init works at one resolution. Leave model.resolution unset.") from None

    def _targets(self, example: Example, crop: Box) -> Tensor:
        kind, targets = self.settings.train.targets, torch.zeros(len(self._classes))
        if kind == "maps":
            try:
                logits = read_relabel_map(read_map(self.job.inputs["maps"], example["id"]), len(targets))
            except BadSample as failure:
                self.examples.failures[example["id"]] = str(failure)
                raise
            return pool(box_weights(torch.tensor([crop]), len(logits)), logits.flatten(0, 1))[0].softmax(0)
        for place, label in enumerate(example["labels"]):
            original = label["source"] == "original" or (label["source"] == "human" and place == 0)  # or its correction
            by_kind = {"soft": label["score"], "hard": label["score"] >= 0.5, "original": original}
            column = self._columns[label["name"]]
            targets[column] = max(float(by_kind[kind]), targets[column].item())
        return targets

    def sample(self, number: int, random: Generator, progress: float) -> tuple[np.ndarray, Tensor, Generator]:
        example, side, least = self.examples[number], self._described["side"], self.settings.train.crop
        picture, crop = random_crop(self.examples.image(example, side, least).picture, side, least, random)
        return np.asarray(picture), self._targets(example, crop), random

    def collate(self, samples: Sequence[Any]) -> ClassifierBatch:
        pictures, targets, generators = zip(*samples)
        batch = ClassifierBatch(torch.from_numpy(np.stack(pictures)), torch.stack(targets))
        return mixed(batch, self.settings.train.mixup, self.settings.train.cutmix, generators[0])

    def export(self, objective: Classification) -> tuple[dict[str, Tensor], ModelMetadata]:
        return prefixed("model", objective.model.state_dict()), {"architecture": self._described}

    def predictor(self, objective: Classification) -> LabelPredictor:
        sections = {"decide": {"threshold": SCORED_FROM}, "run": {"precision": self.settings.run.precision}}
        settings = PredictSettings.parse(sections)
        return LabelPredictor(objective.model, self._classes, self._classes, self._described["side"], settings)

    def score(self, examples: list[Example], records: list[Record]) -> dict[str, float]:
        return score_classes(self._classes, examples, records, self.job.validation_part.label_threshold)


RECIPE = ClassifierRecipe
