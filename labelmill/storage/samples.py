"""A sample as a source names it, and the record that a dataset holds for it."""

import errno
import zlib
from typing import NamedTuple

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
