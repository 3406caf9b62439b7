"""Write one tar of a dataset, with its table of annotations."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import pyarrow as pa

from labelmill.errors import BadSample
from labelmill.storage import files, images
from labelmill.storage.dataset.index import FileEntry
from labelmill.storage.dataset.records import ANNOTATION_SCHEMA, Fields, LabelledSample, Record
from labelmill.storage.dataset.tars import TarWriter
from labelmill.storage.samples import fetch

_MAX_SAMPLES_PER_TAR = 10_000
_ROWS_AT_ONCE = 1000

Span = tuple[str, int, int]  # a work shard's name, and a range of the samples kept from it


class Written(NamedTuple):
    tar: FileEntry | None  # the index's entries
    table: FileEntry
    lost: list[tuple[LabelledSample, str]]  # samples that changed or vanished after they were labelled, and the reasons


class NotTheSame(Exception):
    """A file that was made again differs from the published one, and so may not replace it."""


def split_into_tars(counts: dict[str, int], total_bytes: float, shard_mb: float) -> list[list[Span]]:
    """Cut the samples of work shards, in order, into tars whose counts differ by one at most."""
    total = sum(counts.values())
    tars = min(total, max(1, math.ceil(total_bytes / 1e6 / shard_mb), math.ceil(total / _MAX_SAMPLES_PER_TAR)))
    dealt: list[list[Span]] = []
    room = 0
    for name, count in counts.items():
        start = 0
        while start < count:
            if not room:
                room = total // tars + (len(dealt) < total % tars)
                dealt.append([])
            stop = min(count, start + room)
            dealt[-1].append((name, start, stop))
            room, start = room - (stop - start), stop
    return dealt


def write_tar(
    folder: str,
    name: str,
    samples: Iterable[LabelledSample],
    *,
    label_indices: dict[str, int],
    fields: Fields = (),
    threads: int,
    with_tar: bool,
    advance: Callable[[int], None],
    expected_sha256: str | None = None,
) -> Written:
    """Write the tar VERSION/STEM and its table of annotations, fetching images on `threads` threads."""
    lost: list[tuple[LabelledSample, str]] = []
    tar_entry: FileEntry | None = None
    with ExitStack() as stack:
        if with_tar:
            tar = TarWriter(stack.enter_context(files.creating(f"{folder}/shards/{name}.tar")))
            rows = _add_samples(tar, samples, label_indices, threads, lost)
        else:
            rows = map(_annotation, samples)
        table = _tabulate(rows, fields, advance)
        if with_tar:
            sha256 = tar.finish()
            tar_entry = {"url": f"shards/{name}.tar", "nsamples": len(table), "filesize": tar.size, "sha256": sha256}
            if expected_sha256 not in (None, sha256):
                raise NotTheSame
    url, data = f"annotations/{name}.parquet", files.table_bytes(table)
    files.write(f"{folder}/{url}", data)
    return Written(tar_entry, file_entry(url, len(table), data), lost)


def write_declined(folder: str, declined: list[LabelledSample], fields: Fields) -> FileEntry:
    data = files.table_bytes(_tabulate(map(_annotation, declined), fields, lambda _: None))
    return write_named_table(folder, "declined", data, len(declined))


def write_named_table(folder: str, kind: str, data: bytes, rows: int) -> FileEntry:
    """Write a table that is named by its content, so that each version keeps its own. Returns its entry."""
    url = f"{kind}/{files.fingerprint(data)}.parquet"
    if files.describe(f"{folder}/{url}") is None or files.read(f"{folder}/{url}") != data:
        files.write(f"{folder}/{url}", data)
    return file_entry(url, rows, data)


def file_entry(url: str, rows: int, data: bytes) -> FileEntry:
    return {"url": url, "nsamples": rows, "filesize": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _annotation(kept: LabelledSample) -> Record:
    key = files.fingerprint(kept.sample.id.encode())
    return kept.record | {"key": key, "dropped": kept.dropped, "metadata": kept.sample.metadata}


def _add_samples(
    tar: TarWriter,
    samples: Iterable[LabelledSample],
    label_indices: dict[str, int],
    threads: int,
    lost: list[tuple[LabelledSample, str]],
) -> Iterator[Record]:
    def picture(kept: LabelledSample) -> tuple[LabelledSample, bytes | BadSample]:
        try:
            return kept, images.stored_jpeg(fetch(kept.sample, kept.checksum))
        except BadSample as failure:
            return kept, failure

    for kept, jpeg in files.prefetch_map(picture, samples, threads):
        sample, record = kept.sample, kept.record
        if isinstance(jpeg, BadSample):
            lost.append((kept, str(jpeg)))
            continue
        row = _annotation(kept)
        key = row["key"]
        text = json.dumps(record | {"metadata": json.loads(sample.metadata)} if sample.metadata else record).encode()
        row["image_offset"], row["image_size"] = tar.add(f"{key}.jpg", jpeg), len(jpeg)
        row["record_offset"], row["record_size"] = tar.add(f"{key}.json", text), len(text)
        if sample.label in label_indices:
            tar.add(f"{key}.cls", str(label_indices[sample.label]).encode())
        if sample.captions:
            tar.add(f"{key}.txt", sample.captions[0].encode())
        yield row


def _tabulate(rows: Iterator[Record], fields: Fields, advance: Callable[[int], None]) -> pa.Table:
    schema, tables = pa.schema({field.name: field.type for field in ANNOTATION_SCHEMA} | dict(fields)), []
    for some in files.chunked(rows, _ROWS_AT_ONCE):
        tables.append(pa.Table.from_pylist(some, schema))
        advance(len(some))
    return pa.concat_tables(tables or [schema.empty_table()])
