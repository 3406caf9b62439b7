"""train-yolo-world in the shared loop: its samples, its model, and how it is scored."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from labelmill.errors import LabelmillError
from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.saving import prefixed, under
from labelmill.models.shared.weights import Weights
from labelmill.models.yolo_world import augment
from labelmill.models.yolo_world.augment import Scene
from labelmill.models.yolo_world.detector import fit_within
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.network import STRIDES, YoloArchitecture, YoloWorld
from labelmill.models.yolo_world.objective import Detection, collate
from labelmill.models.yolo_world.texts import BLANK, LearningTexts, TextEncoder, centred
from labelmill.settings.predict import PredictSettings
from labelmill.settings.yolo_world import YoloWorldSettings
from labelmill.storage import masks
from labelmill.storage.dataset.records import Record
from labelmill.storage.model_file import ModelMetadata
from labelmill.storage.sources.examples import Example, frame_of, region_mask
from labelmill.tasks.metrics.detections import detection_settings, score_detections
from labelmill.tasks.predict.predictor import load_tensors
from labelmill.tasks.train.job import TrainingJob
from labelmill.tasks.train.recipe import ExampleTable, TrainingRecipe
from labelmill.tasks.train.yolo_world.predictor import BoxPredictor

_CACHED_BYTES = 1 << 29
_PRETRAINED_RATE = 0.1
_GRADIENT_NORM = 10


class DetectorRecipe(TrainingRecipe[YoloWorldSettings]):
    def __init__(self, job: TrainingJob[YoloWorldSettings], examples: ExampleTable, device: torch.device) -> None:
        super().__init__(job, examples, device)
        train, init = self.settings.train, job.inputs["init"]
        self.starts_trained = init is not None
        self._side = self.settings.model.resolution
        self._start = load_tensors(init) if init else {}
        self._number_names()
        slower = {"model.backbone": _PRETRAINED_RATE} if job.inputs["pretrained"] else {}
        factors = {"texts": self.settings.text.rate} | (slower)
        self.objective = Detection(self._network(), self._texts(), factors)
        if train.only == "masks":
            for name, parameter in self.objective.named_parameters():
                parameter.requires_grad_(name.startswith("model.masks."))
        rate = 1e-3 if train.optimiser == "sgd" else 2e-4 if init and train.only == "all" else 2e-3
        # The paper's loss is ours times the batch size. AdamW does not see that, but clipping and SGD do.
        rate *= train.batch_size if train.optimiser == "sgd" else 1
        warm_up = max(3 * job.steps_per_epoch, 1000)
        self.optimisation = self.plan(rate, warm_up, shape="linear", clip=_GRADIENT_NORM / train.batch_size)
        parts = examples.table["part"].to_numpy()
        self._parts, self._members = parts, [np.flatnonzero(parts == number) for number in range(len(job.parts))]
        fits = len(examples) * 3 * self._side**2 < _CACHED_BYTES * (2 if device.type == "cpu" else 0.25)
        self._scene = lru_cache(None if fits else 0)(self._read_scene)

    def _number_names(self) -> None:
        """Number the class names, with 0 for the blank, and list the texts that can stand for each."""
        job, counts = self.job, self.job.inputs["counts"]
        distinct = dict.fromkeys([BLANK, *(n for c in counts for n in c)])
        self._names = {name: number for number, name in enumerate(distinct)}
        synonyms = {name: words for part in (job.validation_part, *job.parts) for name, words in part.synonyms.items()}
        words = {name: synonyms.get(name, [name]) for name in (*self._names, *job.inputs["scored"])}
        self._all_texts = {text: n for n, text in enumerate(dict.fromkeys(t for some in words.values() for t in some))}
        self._words = {name: [self._all_texts[text] for text in some] for name, some in words.items()}
        self._choices = [self._words[name] for name in self._names]
        self._pools = [np.array([self._names[name] for name in count], int) for count in counts]
        self._cumulative = [np.cumsum(list(count.values())) for count in counts]

    def _network(self) -> YoloWorld:
        backbone = self.job.inputs["pretrained"]
        try:
            architecture = YoloArchitecture(**self.job.metadata["architecture"])
            network = YoloWorld(architecture, str(backbone.folder()) if backbone else None)
        except (RuntimeError, AssertionError, IndexError) as error:
            raise LabelmillError(f"model.backbone cannot give feature maps: {error}") from None
        if getattr(network.backbone, "strides", STRIDES) != STRIDES:
            raise LabelmillError("model.backbone must be a convolutional network with strides 8, 16 and 32.")
        if self.settings.model.priors:
            network.start_from_priors()
        network.load_state_dict(under("model", self._start), strict=False)  # fusion may go, and masks may come
        if self.job.metadata["architecture"]["backbone"]:
            network.backbone.freeze_early_layers()  # type: ignore[operator]
        return network

    def _texts(self) -> nn.Module:
        learns, texts = self.settings.text.rate > 0, list(self._all_texts)
        placement = choose_placement("float32" if learns else self.settings.run.precision, self.device)
        encoder = TextEncoder(Weights(**self.job.metadata["text_encoder"]), under("tower", self._start), placement)
        vectors = encoder(texts)
        trained = vectors[sorted({text for some in self._choices for text in some})]
        centre = trained.mean(0) if self.settings.text.centre else torch.zeros_like(trained[0])
        self._centre = self._start.get("centre", centre)
        if learns:
            return LearningTexts(encoder, texts, self._centre)
        return nn.Embedding.from_pretrained(centred(vectors, self._centre))

    def _read_scene(self, number: int) -> Scene:
        example = self.examples[number]
        image = self.examples.image(example, self._side)
        pixels = fit_within(np.asarray(image.picture), self._side)
        size, frame = pixels.shape[1::-1], frame_of(example, image.size)
        regions = [one for one in example["regions"] if not one["crowd"] and one["name"] in self._names]
        boxes = np.array([one["box"] for one in regions]).reshape(-1, 4) * np.tile(np.divide(size, frame), 2)
        scene = Scene(pixels, boxes, np.array([self._names[one["name"]] for one in regions], int))
        if not self.settings.model.masks:
            return scene
        small = np.zeros((len(regions), max(1, size[1] // 4), max(1, size[0] // 4)), np.uint8)
        for place, rle in enumerate(region_mask(one, frame) for one in regions):
            if rle:
                mask = masks.decode(rle, (size[0], size[1])) * np.uint8(255)
                small[place] = cv2.resize(mask, small.shape[:0:-1], interpolation=cv2.INTER_AREA)
        return scene._replace(masks=small)

    def sample(self, number: int, random: Generator, progress: float) -> tuple[Scene, np.ndarray, float]:
        train, part = self.settings.train, self._parts[number]
        mosaic = progress < train.mosaic
        count = 1 if not mosaic else 8 if random.random() < train.mixup else 4
        # A mosaic stays within one source, so that it has one lambda.
        scenes = [self._scene(int(one)) for one in (number, *random.choice(self._members[part], count - 1))]
        scene = augment.compose(scenes[:4], self._side, train.zoom, random)
        if scenes[4:]:
            scene = augment.blend(scene, augment.compose(scenes[4:], self._side, train.zoom, random), random)
        scene = scene._replace(pixels=augment.recolour(scene.pixels, random))
        scene = augment.mirror(scene) if random.random() < 0.5 else scene

        negatives = [np.array([0]), *(one.texts for one in scenes)]
        if not self.job.parts[part].phrases:
            negatives.append(self._pools[part])
        elif train.other_phrases and len(totals := self._cumulative[part]):
            negatives.append(self._pools[part][totals.searchsorted(random.random(2 * train.vocabulary) * totals[-1])])
        scene, names = augment.online_vocabulary(scene, negatives, min(train.vocabulary, len(self._names)), 0, random)
        choices = (self._choices[name] for name in names)
        texts = [some[int(draw * len(some))] for some, draw in zip(choices, random.random(len(names)))]
        return scene, np.array(texts), self.job.inputs["lambdas"][part]

    def collate(self, samples: Sequence[Any]) -> Any:
        return collate(samples)

    @torch.no_grad()
    def _vocabulary(self, objective: Detection, names: list[str]) -> Tensor:
        numbers = torch.tensor([self._words[name][0] for name in (*names, BLANK)], device=self.device)
        return torch.cat([objective.texts(some) for some in numbers.split(256)])

    def export(self, objective: Detection) -> tuple[dict[str, Tensor], ModelMetadata]:
        texts = objective.texts
        tower = texts.tower.state_dict() if isinstance(texts, LearningTexts) else under("tower", self._start)
        tensors = prefixed("model", objective.model.state_dict()) | prefixed("tower", tower)
        tensors |= {"texts": self._vocabulary(objective, self.job.metadata["classes"]), "centre": self._centre}
        return tensors, {"resolution": self._side}

    def predictor(self, objective: Detection) -> BoxPredictor:
        names = self.job.inputs["scored"]
        decide = detection_settings(self.job.validation_part)
        sections = {"decide": decide, "run": {"precision": self.settings.run.precision}}
        folded = Folded(objective.model, self._vocabulary(objective, names), len(names))
        return BoxPredictor(folded, names, self._side, PredictSettings.parse(sections))

    def score(self, examples: list[Example], records: list[Record]) -> dict[str, float]:
        names = self.job.inputs["scored"]
        unseen = [name for name in names if name not in self._names]
        return score_detections(self.job.validation_part, names, examples, records, unseen)


RECIPE = DetectorRecipe
