"""A stage: a model that maps samples to rows of raw results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models import word_lists
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample

if TYPE_CHECKING:
    from labelmill.models.device import Placement

# The first stage that reads an image records these. Later readers check that they have the same bytes.
_IMAGE_COLUMNS = [("width", pa.int32()), ("height", pa.int32()), ("checksum", pa.uint32())]


class Item(NamedTuple):
    sample: Sample
    row: Row  # the earlier stages' results
    prepared: Any


@dataclass
class Stage(ABC):
    """Its fields and its word lists are all that its results depend on, besides the samples and the upstream results.

    The driver makes stages but never imports torch: a stage imports its models inside its methods.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the same fields would give other results
    columns: ClassVar[list[tuple[str, pa.DataType]]]
    word_lists: ClassVar[tuple[str, ...]] = ()  # those that its models read
    reads_images: ClassVar[bool] = True  # one that does not has no use for a GPU, and runs on one thread

    def identity(self) -> object:
        return [self.name, self.version, asdict(self), *word_lists.contents(self.word_lists)]

    def schema(self) -> pa.Schema:
        return pa.schema([("id", pa.string()), ("error", pa.string()), *_IMAGE_COLUMNS, *self.columns])

    def load(self) -> None:  # noqa: B027
        """Runs once in each actor."""

    def side(self) -> int:
        """The most pixels a side that `prepare` needs, or 0 for all. The row has the image's true size."""
        return 0

    def wants(self, sample: Sample, row: Row) -> bool:
        """A sample that is not wanted is not even read, and gets a row of nulls."""
        return True

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        """Runs on threads, ahead of the model. It should shrink the image, and may raise BadSample."""
        return None

    @abstractmethod
    def process(self, batch: list[Item]) -> Sequence[Any]:
        """One result per item, on the CPU. A GPU waits for whatever is done here image by image."""

    def finish(self, item: Item, result: Any) -> Row:
        """Runs on threads, behind the model. A row with an "error" rejects its sample."""
        return result


def placement(precision: str) -> "Placement":
    from labelmill.models.device import choose_placement

    return choose_placement(precision)


def square(image: Image.Image | None, side: int, resample: Image.Resampling = Image.Resampling.BICUBIC) -> np.ndarray:
    assert image is not None
    return np.array(image.resize((side, side), resample, reducing_gap=3))
