"""Stage results: one Parquet file per work shard, named for what went in (its key) and for what came out."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from labelmill.errors import LabelmillError
from labelmill.storage import files

Row = dict[str, Any]


def cached_results(folder: str) -> dict[str, str]:
    """The URL of each finished result, by key."""
    finished = (entry for entry in files.list_folder(folder) if entry.name.endswith(".parquet") and entry.size > 0)
    return {entry.name.partition("-")[0]: entry.url for entry in finished}


def save_result(folder: str, key: str | None, table: pa.Table) -> str:
    """Write a stage's result, and return its URL. Without a key, no later run will find it."""
    data = files.table_bytes(table)
    url = f"{folder}/{key or secrets.token_hex(10)}-{files.fingerprint(data)}.parquet"
    files.write(url, data)
    return url


def provisional(key: str) -> str:
    """The key of a result in which some samples failed for a cause that may pass. The next run tries those again."""
    return files.fingerprint([key, "provisional"])


def result_digest(url: str) -> str:
    return url.rpartition("-")[2].removesuffix(".parquet")


class DamagedResult(LabelmillError):
    pass


def _intact(url: str) -> bytes | None:
    with suppress(FileNotFoundError):
        data = files.read(url)
        if files.fingerprint(data) == result_digest(url):
            return data
    return None


def discard_damaged(urls: Iterable[str]) -> None:
    for url in urls:
        if _intact(url) is None:
            files.remove(url)


def read_result(url: str, columns: Iterable[str] | None = None) -> pa.Table:
    if (data := _intact(url)) is None:
        raise DamagedResult(f"The cached result {url} is damaged or gone.")
    file = pq.ParquetFile(pa.BufferReader(data))
    wanted = None if columns is None else {"id", "error", *columns}
    return file.read([name for name in file.schema_arrow.names if not wanted or name in wanted], use_threads=False)


def read_rows(urls: Iterable[str], columns: Iterable[str] | None = None) -> dict[str, Row]:
    """Join the results of several stages on one work shard, by id. A sample's first error stands."""
    rows: dict[str, Row] = {}
    for url in urls:
        for row in read_result(url, columns).to_pylist():
            joined = rows.setdefault(row["id"], row)
            if joined is not row and not joined["error"]:
                joined.update(row)
    return rows
