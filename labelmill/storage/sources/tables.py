"""A CSV, TSV, JSON Lines or Parquet table with one row per image."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.samples import Sample
from labelmill.storage.sources import unpacking
from labelmill.storage.sources.class_names import named
from labelmill.storage.sources.delimited import csv_records, tsv_records
from labelmill.storage.sources.options import ReadOptions
from labelmill.storage.sources.sidecars import as_captions, as_label, as_text, metadata_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_HEADER_SEARCH_LINES = 30

Rows = Iterator[tuple[int, dict[str, Any]]]


def is_table(url: str) -> bool:
    return url.lower().endswith(SUFFIXES)


def read_table(table: files.Entry, name: str, options: ReadOptions) -> Iterator[Sample]:
    """`name` starts the ids of images that are inside the table."""
    url = table.url
    wanted = {role: _plain(getattr(options, f"{role}_column") or role) for role in ("path", "label", "caption")}
    required: list[str] = [role for role in ("label", "caption") if options.needs == role]
    rows = _rows(url, options.encoding, wanted["path"])
    schema = unpacking.parquet_schema(url) if url.lower().endswith(".parquet") else pa.schema([])
    if inside := unpacking.image_column(schema, options.path_column):
        located = unpacking.embedded_images(table, name, inside, rows, options)
    else:
        locate = file_locator(files.absolute(options.images) if options.images else files.parent(url))
        located = ((line, row, _located(line, row, wanted["path"], locate)) for line, row in rows)
        required.insert(0, "path")
    class_names = unpacking.hub_class_names(schema, wanted["label"])
    seen: dict[str, None] = {}
    for line, row, sample in located:
        seen.update(dict.fromkeys(row))
        columns = {_plain(column): column for column in row}
        _, label, caption = (row.pop(columns[key], None) if key in columns else None for key in wanted.values())
        if isinstance(label, list | dict):
            raise LabelmillError(f"{url}, row {line}: the label {label!r} is not one name.")
        sample = sample._replace(
            label=as_label(label), captions=as_captions(caption) or None, metadata=metadata_text(row)
        )
        yield named(sample, class_names) if class_names else sample
    for role in required:
        if seen and wanted[role] not in map(_plain, seen):
            raise _no_column(url, role, wanted[role], seen)


def _located(line: int, row: dict[str, Any], column: str, locate: Callable[[str], Sample]) -> Sample:
    path = as_text(next((value for name, value in row.items() if _plain(name) == column), None))
    return locate(path) if path else Sample(f"row {line}", problem="the row has no path")


def file_locator(root: str) -> Callable[[str], Sample]:
    """Finds the files that a table names. On an object store, it lists each folder once instead of asking per file."""

    @cache
    def listing(folder: str) -> dict[str, files.Entry]:
        return {entry.url: entry for entry in files.list_folder(folder)}

    def locate(name: str) -> Sample:
        path = name.replace("\\", "/")
        url = files.join(root, path)
        if url.startswith(("http://", "https://", "ftp://")):
            address = path.partition("?")[0].rpartition("@")[2]  # without any password or signature
            return Sample(address, problem="a web address: download the images first")
        entry = listing(files.parent(url)).get(url) if files.is_remote(url) else files.describe(url)
        return Sample(path, url, entry.size, entry.stamp) if entry and not entry.is_folder else Sample(path, url, -1)

    return locate


def named_rows(url: str, encoding: str, column: str) -> Rows:
    """Any small table that has `column`, with its titles in lower case."""
    for line, row in _rows(url, encoding, column, role=None):
        yield line, {_plain(name): cell for name, cell in row.items()}


def _rows(url: str, encoding: str, path_column: str, role: str | None = "path") -> Rows:
    try:
        with files.open_file(url) as file:
            if url.lower().endswith(".parquet"):
                batches = pq.ParquetFile(file).iter_batches(256)
                yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
            else:
                text = io.TextIOWrapper(file, encoding, newline="")
                is_json = url.lower().endswith((".jsonl", ".ndjson"))
                yield from _json_rows(url, text) if is_json else _csv_rows(url, text, path_column, role)
    except UnicodeError:
        advice = "Save it as UTF-8, or name its encoding, such as read.encoding=cp1252 or read.encoding=utf-16."
        raise LabelmillError(f"{url} is not {encoding.removesuffix('-sig')} text. {advice}") from None
    except (pa.ArrowException, OSError) as error:
        raise LabelmillError(f"Cannot read {url}: {error}") from None


def _json_rows(url: str, text: Iterable[str]) -> Rows:
    for line, content in enumerate(text, 1):
        if content.strip():
            try:
                row = json.loads(content)
            except ValueError as error:
                raise LabelmillError(f"{url}, line {line}: not JSON ({error}).") from None
            if not isinstance(row, dict):
                raise LabelmillError(f"{url}, line {line}: each line must be one JSON object.")
            yield line, row


def _csv_rows(url: str, text: io.TextIOWrapper, path_column: str, role: str | None) -> Rows:
    skipped, delimiter, header = _find_header(url, text, path_column, role)
    titles = [name for name in map(_plain, header) if name]
    if len(set(titles)) < len(titles):
        raise LabelmillError(f"{url} has two columns named {max(titles, key=titles.count)!r}.")
    if delimiter == "\t":
        records = tsv_records(text, skipped + 1)
    else:
        records = csv_records(url, text, delimiter, [*map(_plain, header)].index(path_column), skipped + 1)
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise LabelmillError(f"{url}, line {line}: more cells than columns. Quote text that holds {delimiter!r}.")
        if any(cell.strip() for cell in cells) and cells != header:
            padded = cells + [""] * len(header)
            yield line, {name.strip(): cell for name, cell in zip(header, padded) if name.strip()}


def _find_header(url: str, text: Iterable[str], path_column: str, role: str | None) -> tuple[int, str, list[str]]:
    """The header is the first line that some delimiter splits into cells with the path column among them."""
    widest: list[str] = []
    for line, content in enumerate(islice(text, _HEADER_SEARCH_LINES), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([content], delimiter=delimiter, skipinitialspace=True), [])
            if path_column in map(_plain, cells):
                return line, delimiter, cells
            widest = max(widest, cells, key=len)
    raise _no_column(url, role, path_column, widest)


def _no_column(url: str, role: str | None, name: str, found: Iterable[str]) -> LabelmillError:
    columns = ", ".join(repr(column[:40]) for column in found) or "none"
    advice = f" Name one with read.{role}_column." if role else ""
    return LabelmillError(f"{url} has no column {name!r}. Its columns: {columns}.{advice}")


@cache
def _plain(name: str) -> str:
    return name.strip().casefold()
