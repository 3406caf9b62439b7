"""Stage results: one Parquet file per work shard, named for what went in (its key) and for what came out."""

import secrets
from collections.abc import Iterable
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
    """Without a key, the result serves this run and is never found again."""
    data = files.table_bytes(table)
    url = f"{folder}/{key or secrets.token_hex(10)}-{files.fingerprint(data)}.parquet"
    files.write(url, data)
    return url


def result_digest(url: str) -> str:
    return url.rpartition("-")[2].removesuffix(".parquet")


def read_result(url: str, columns: Iterable[str] | None = None) -> pa.Table:
    try:
        data = files.read(url)
    except FileNotFoundError:
        raise LabelmillError(f"The cached result {url} was deleted during the run. Run again.") from None
    if files.fingerprint(data) != result_digest(url):
        files.remove(url)
        raise LabelmillError(f"The cached result {url} was damaged, and has been removed. Run again.")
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
