"""A trained model, ready to label images."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.settings.base import usual_batch_size
from labelmill.settings.predict import PredictSettings
from labelmill.storage import files
from labelmill.storage.samples import Record
from labelmill.storage.saved import SavedModel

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
        """Runs on threads, ahead of the model."""

    @abstractmethod
    def process(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        """Per image, its `labels`, best first, and any `regions` and `captions`."""

    def records(self, prepared: Sequence[Any], sizes: Sequence[Size]) -> list[Record]:
        blanks = (
            {"width": width, "height": height, "captions": [], "labels": [], "regions": []} for width, height in sizes
        )
        return [blank | found for blank, found in zip(blanks, self.process(prepared, sizes))] if prepared else []

    def __call__(self, image: Image.Image) -> Record:
        return self.records([self.prepare(image if image.mode == "RGB" else image.convert("RGB"))], [image.size])[0]

    def label(self, index: int, score: float) -> dict[str, Any]:
        return {"name": self.names[index], "index": index, "score": round(score, 5), "source": "predicted"}

    def labels(self, scores: "Tensor", thresholds: "Tensor | float") -> list[dict[str, Any]]:
        passing = (scores >= thresholds).nonzero()[:, 0]
        passing = passing[scores[passing].argsort(descending=True, stable=True)]
        return list(map(self.label, passing.tolist(), scores[passing].tolist()))


def load_tensors(model: SavedModel) -> "dict[str, Tensor]":
    from safetensors import SafetensorError
    from safetensors.torch import load, load_file

    try:
        return load(files.read(model.url)) if files.is_remote(model.url) else load_file(model.url)
    except SafetensorError as error:
        raise LabelmillError(f"{model.url} is damaged: {error}.") from None
    except FileNotFoundError:
        raise LabelmillError(f"Cannot see {model.url}. On a cluster, it must be a URL or on a shared disk.") from None
