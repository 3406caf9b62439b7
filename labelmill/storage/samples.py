"""A sample as a source names it, and the record that a dataset holds for it."""

import errno
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from labelmill.errors import BadSample
from labelmill.storage import files
from labelmill.storage.deadlines import DISK

MAX_FILE_BYTES = 1 << 30
BROKEN_LINK = "it is a link to something that is not there"
UNLABELLED = "no label: it is in no class folder, or its label is blank"


class Sample(NamedTuple):
    id: str
    url: str = ""
    size: int = 0
    stamp: str = ""
    label: str | None = None
    captions: list[str] | None = None
    tags: list[str] | None = None  # all its classes, where the source gives several
    metadata: str | None = None  # a JSON object: the source's other fields
    offset: int | None = None  # where the image starts, if `url` holds more than this image
    problem: str | None = None  # why it is a reject before anything is read


_NOT_TEXT = {"size": pa.int64(), "offset": pa.int64(), "captions": pa.list_(pa.string()), "tags": pa.list_(pa.string())}
SAMPLE_SCHEMA = pa.schema((name, _NOT_TEXT.get(name, pa.string())) for name in Sample._fields)


def to_table(samples: list[Sample]) -> pa.Table:
    return pa.table(list(zip(*samples)), schema=SAMPLE_SCHEMA) if samples else SAMPLE_SCHEMA.empty_table()


def from_table(table: pa.Table) -> list[Sample]:
    return [Sample(*row) for row in zip(*(table[name].to_pylist() for name in Sample._fields))]


class Unfetchable(BadSample):
    """The file could not be had this time, so no later run may rely on the reject."""


def fetch(sample: Sample, checksum: int | None = None) -> bytes:
    """The image's bytes. With the checksum of an earlier read, they are the same bytes."""
    try:
        # A pipe or a device is listed as empty, and would never end.
        data = DISK.read(sample.url, sample.size, sample.offset) if sample.size else b""
    except OSError as error:
        if not isinstance(error, FileNotFoundError | TimeoutError) and error.errno not in (errno.EACCES, errno.EISDIR):
            raise files.StoreUnavailable(f"Cannot read {sample.url}: {error.strerror or error}") from error
        raise Unfetchable(f"unreadable file: {error.strerror if error.errno else 'it is gone'}") from None
    if len(data) != sample.size or checksum not in (None, zlib.crc32(data)):
        raise Unfetchable("the file changed during the run")
    return data


Record = dict[str, Any]
UNDER_THRESHOLD = "under the threshold"  # a reason for dropping a region


@dataclass
class Verdict:
    """What an engine decided about one sample. With a `reason`, the sample is a reject."""

    labels: list[dict[str, Any]] = field(default_factory=list)
    regions: list[dict[str, Any]] = field(default_factory=list)
    dropped: list[dict[str, Any]] = field(default_factory=list)  # regions that were found but not kept, and why
    reason: str | None = None
    fields: Record = field(default_factory=dict)  # more for the record: `captions`, or some of ENGINE_FIELDS


_LABEL: list[tuple[str, pa.DataType]] = [("name", pa.string()), ("index", pa.int32()), ("score", pa.float64())]
_REGION = [*_LABEL, ("box", pa.list_(pa.float64())), ("span", pa.list_(pa.int32()))]
_MASK = pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())])
ANNOTATION_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("captions", pa.list_(pa.string())),
        ("labels", pa.list_(pa.struct([*_LABEL, ("source", pa.string())]))),
        ("regions", pa.list_(pa.struct([*_REGION, ("mask", _MASK)]))),
        ("dropped", pa.list_(pa.struct([*_REGION, ("reason", pa.string())]))),
        ("metadata", pa.string()),
        ("key", pa.string()),
        # Where KEY.jpg and KEY.json lie in the tar, so that one ranged read fetches a sample.
        ("image_offset", pa.int64()),
        ("image_size", pa.int64()),
        ("record_offset", pa.int64()),
        ("record_size", pa.int64()),
    ]
)
# Columns that only one engine's tables have.
ENGINE_FIELDS = [
    pa.field("caption_tags", pa.list_(pa.list_(pa.int32()))),
    pa.field("suspicion", pa.float64()),
    pa.field("likelier_label", pa.string()),
]
REJECT_SCHEMA = pa.schema([("id", pa.string()), ("reason", pa.string())])


def reject_table(rejects: Iterable[tuple[str, str]]) -> pa.Table:
    return pa.Table.from_pylist([{"id": name, "reason": reason} for name, reason in rejects], REJECT_SCHEMA)
