"""Images that cannot be fetched one by one where they are get a plain copy in the cache, made once."""

import gzip
import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.samples import Sample
from labelmill.storage.sources.options import ReadOptions


def _copy_url(packed: files.Entry, options: ReadOptions) -> str:
    return f"{options.scratch()}/{files.fingerprint(packed)}"


def gunzipped(tar: files.Entry, options: ReadOptions) -> str:
    copy = _copy_url(tar, options)
    if files.describe(copy) is None:
        with files.creating(copy) as target, files.open_file(tar.url) as source:
            try:
                shutil.copyfileobj(gzip.GzipFile(fileobj=source), target)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise LabelmillError(f"{tar.url} is cut short or unreadable ({error}).") from None
    return copy


def parquet_schema(url: str) -> pa.Schema:
    try:
        with files.open_file(url) as file:
            return pq.read_schema(file)
    except (pa.ArrowException, OSError) as error:
        raise LabelmillError(f"Cannot read {url}: {error}") from None


def image_column(schema: pa.Schema, named: str | None) -> str | None:
    """The column that holds images' bytes: plainly, or as the Hugging Face Hub's {bytes, path}."""
    named = named and named.strip().casefold()

    def holds_images(column: pa.Field) -> bool:
        if pa.types.is_struct(column.type):
            return "bytes" in column.type.names
        is_binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        return is_binary and column.name.casefold() in ("image", "img", "jpg", "png", "webp", named)

    columns = [column.name for column in schema if holds_images(column) and named in (None, column.name.casefold())]
    return next(iter(columns), None)


def hub_class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """The Hub stores a label as a number, and its names in the file's metadata."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    candidates = (one.get("names") for name, one in features.items() if name.casefold() == column and "names" in one)
    return next(candidates, None)


def embedded_images(
    table: files.Entry, name: str, column: str, rows: Iterator[tuple[int, dict[str, Any]]], options: ReadOptions
) -> Iterator[tuple[int, dict[str, Any], Sample]]:
    """Take each row's image out of it, and lay the images end to end in one file."""
    copy, offset = _copy_url(table._replace(stamp=f"{table.stamp}/{column}"), options), 0
    with ExitStack() as stack:
        target = None if files.describe(copy) else stack.enter_context(files.creating(copy))
        for number, row in rows:
            data = row.pop(column)
            if isinstance(data, dict):
                data, row[column] = data["bytes"], data.get("path")
            sample = Sample(f"{name}/{number}", copy, len(data or b""), table.stamp, offset=offset)
            yield number, row, sample if data else sample._replace(problem="the row holds no image")
            offset += sample.size
            if target and data:
                target.write(data)
