"""What a worker can run: a model that maps the samples of a work shard to rows of results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
from PIL import Image

from labelmill.storage.cache import Row
from labelmill.storage.images import square
from labelmill.storage.samples import Sample


class Item(NamedTuple):
    sample: Sample
    row: Row  # the earlier stages' results
    prepared: Any


class ShardModel(ABC):
    """A model's hooks. The driver makes these but never imports torch, so they import it inside their methods."""

    title: ClassVar[str]
    reads_images: ClassVar[bool] = True  # one that does not has no use for a GPU, and runs on one thread

    @abstractmethod
    def inputs(self) -> list[str]:
        """The columns of earlier results that its rows have."""

    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns of its own results."""

    def load(self) -> None:  # noqa: B027
        """Load the networks. It runs once in each actor."""

    def side(self) -> int:
        """The most pixels a side that `prepare` needs, or 0 for all. The row has the image's true size."""
        return 0

    def wants(self, sample: Sample, row: Row) -> bool:
        """Whether a sample needs the model. One that does not is never read, and gets a row of nulls."""
        return True

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> Any:
        """The model's input: by default the image as a square. It runs on threads, and may raise BadSample."""
        return square(image, self.side()) if image and self.side() else None

    @abstractmethod
    def process(self, batch: list[Item]) -> Sequence[Any]:
        """Run the model, and return one result per item, on the CPU. A GPU waits for any per-image work here."""

    def finish(self, item: Item, result: Any) -> Row:
        """Turn a result into a row, on a thread behind the model. A row with an "error" rejects its sample."""
        return result
