"""A stage: one model's pass over the samples, whose raw results are cached per work shard."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa

from labelmill.models.shared import word_lists
from labelmill.storage.dataset.records import Fields
from labelmill.tasks.cluster.shard_model import ShardModel

if TYPE_CHECKING:
    from labelmill.models.shared.device import Placement

# The first stage that reads an image records these. Later readers check that they have the same bytes.
IMAGE_COLUMNS = [("width", pa.int32()), ("height", pa.int32()), ("checksum", pa.uint32())]


@dataclass
class Stage(ShardModel):
    """A model whose results are cached. They may depend only on its fields, its word lists, and what it reads."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the same fields would give other results
    reads: ClassVar[tuple[str, ...]] = ()  # columns that an earlier stage must give
    may_read: ClassVar[tuple[str, ...]] = ()  # those of stages that the settings can leave out
    columns: ClassVar[Fields]
    word_lists: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def check_reads(cls, earlier: Iterable[type[Stage]]) -> None:
        if missing := set(cls.reads) - {name for stage in earlier for name, _ in stage.columns}:
            raise TypeError(f"{cls.__name__} reads {', '.join(sorted(missing))}, which no stage before it gives.")

    def identity(self) -> object:
        return [self.name, self.version, asdict(self), *word_lists.contents(self.word_lists)]

    def inputs(self) -> list[str]:
        return [*self.reads, *self.may_read, *dict(IMAGE_COLUMNS)]

    def schema(self) -> pa.Schema:
        return pa.schema([("id", pa.string()), ("error", pa.string()), *IMAGE_COLUMNS, *self.columns])


def placement(precision: str) -> Placement:
    from labelmill.models.shared.device import choose_placement

    return choose_placement(precision)
