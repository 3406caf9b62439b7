"""A trained model, ready to label images."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.settings.base import usual_batch_size
from labelmill.settings.predict import PredictSettings
from labelmill.storage import files
from labelmill.storage.dataset.records import Record
from labelmill.storage.model_file import ModelMetadata, SavedModel

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_THRESHOLD = 0.1
Size = tuple[int, int]


class Predictor(ABC):
    def __init__(self, names: list[str], side: int, settings: PredictSettings, on_gpu: bool) -> None:
        self.names, self.side, self.settings = names, side, settings
        self.batch_size = settings.run.batch_size or usual_batch_size(on_gpu)

    @abstractmethod
    def prepare(self, image: Image.Image) -> Any:
        """The model's input for one image. It runs on threads, ahead of the model."""

    @abstractmethod
    def process(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        """Per image, its `labels`, best first, and any `regions` and `captions`."""

    def records(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        blanks = ({"width": size[0], "height": size[1], "captions": [], "labels": [], "regions": []} for size in sizes)
        return [blank | found for blank, found in zip(blanks, self.process(prepared, sizes))] if prepared else []

    def __call__(self, image: Image.Image) -> Record:
        return self.records([self.prepare(image if image.mode == "RGB" else image.convert("RGB"))], [image.size])[0]

    def label(self, index: int, score: float) -> Record:
        return {"name": self.names[index], "index": index, "score": round(score, 5), "source": "predicted"}

    def labels(self, scores: Tensor, thresholds: Tensor | float) -> list[Record]:
        passing = (scores >= thresholds).nonzero()[:, 0]
        passing = passing[scores[passing].argsort(descending=True, stable=True)]
        return list(map(self.label, passing.tolist(), scores[passing].tolist()))


def load_tensors(model: SavedModel) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load, load_file

    try:
        return load(files.read(model.url)) if files.is_remote(model.url) else load_file(model.url)
    except SafetensorError as error:
        raise LabelmillError(f"{model.url} is damaged: {error}.") from None
    except FileNotFoundError:
        raise LabelmillError(f"Cannot see {model.url}. On a cluster, it must be a URL or on a shared disk.") from None


def trainer_package(metadata: ModelMetadata) -> str:
    return f"labelmill.tasks.train.{metadata['kind'].replace('-', '_')}"
