"""Local paths and object-store URLs, through fsspec. A local path is an absolute string without a scheme."""

import hashlib
import json
import logging
import os
import posixpath
import re
import stat
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import IO, Any, NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import tenacity

from labelmill.errors import LabelmillError

AnyPath = str | os.PathLike[str]
REMOTE_REQUESTS = 32
RETRY_SECONDS = 300
_SCHEME = re.compile(r"([a-z][a-z0-9]+)://")
_SET_UP_ERROR = re.compile("Credentials|Validation|Profile")  # in the names of botocore's exceptions
log = logging.getLogger("labelmill")


class Entry(NamedTuple):
    url: str
    size: int
    stamp: str  # changes when the file does: mtime and mode, or the ETag
    is_folder: bool = False

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class StoreUnavailable(LabelmillError):
    """The storage failed, which says nothing about any one sample."""


def is_remote(url: str) -> bool:
    return _SCHEME.match(url) is not None


def absolute(location: AnyPath) -> str:
    location = os.fspath(location).removeprefix("file://")
    return location.rstrip("/") if is_remote(location) else os.path.abspath(os.path.expanduser(location))


def join(folder: str, path: str) -> str:
    """Resolve a path that a file in `folder` names; it may be absolute or hold `..`."""
    if is_remote(path):
        return path
    scheme = _SCHEME.match(folder)
    prefix = scheme.group() if scheme and not path.startswith("/") else ""
    return prefix + posixpath.normpath(posixpath.join(folder.removeprefix(prefix), path))


def parent(url: str) -> str:
    return url.rpartition("/")[0] or "/"


def filesystem(url: str) -> fsspec.AbstractFileSystem:
    scheme = _SCHEME.match(url)
    return _filesystem(scheme.group(1) if scheme else "file")


@cache
def _filesystem(protocol: str) -> fsspec.AbstractFileSystem:
    options: dict[str, Any] = {"use_listings_cache": False}
    if protocol in ("s3", "s3a"):
        options["config_kwargs"] = {"max_pool_connections": 2 * REMOTE_REQUESTS}
    try:
        return fsspec.filesystem(protocol, **options)
    except (ImportError, ValueError) as error:
        raise LabelmillError(f"Cannot use {protocol}:// locations: {error}") from None


os.register_at_fork(after_in_child=_filesystem.cache_clear)  # a connection does not survive a fork


def with_retries[T](url: str, request: Callable[[fsspec.AbstractFileSystem], T], seconds: float = RETRY_SECONDS) -> T:
    """Make a request. An object store that is down is waited for; one that refuses is not."""
    if not is_remote(url):
        return request(filesystem(url))

    def may_pass(error: BaseException) -> bool:
        refused = isinstance(error, FileNotFoundError | FileExistsError | PermissionError | LabelmillError)
        return isinstance(error, Exception) and not refused and not _SET_UP_ERROR.search(type(error).__name__)

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1:
            log.warning("Waiting for the store of %s", url)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        wait=tenacity.wait_random_exponential(max=10),
        stop=tenacity.stop_after_delay(seconds),
        before_sleep=warn_once,
        reraise=True,
    )
    try:
        return retrying(request, filesystem(url))
    except FileNotFoundError, FileExistsError, LabelmillError:
        raise
    except Exception as error:
        raise StoreUnavailable(f"Cannot reach {url}: {error}") from error


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    return with_retries(url, lambda fs: fs.cat_file(url, start=start, end=end))


def open_file(url: str) -> IO[bytes]:
    """Open a file that is too large to read whole."""
    return with_retries(url, lambda fs: fs.open(url, "rb")) if is_remote(url) else open(url, "rb")


def read_table(url: str, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(read(url))).read(columns, use_threads=False)


def table_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def write(url: str, data: bytes) -> None:
    if is_remote(url):
        with_retries(url, lambda fs: fs.pipe_file(url, data))
    else:
        with creating(url) as file:
            file.write(data)


@contextmanager
def creating(url: str) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all, even after a power cut."""
    remote = is_remote(url)
    draft = os.path.join(tempfile.gettempdir() if remote else parent(url), f".{uuid.uuid4().hex}.draft")
    try:
        os.makedirs(parent(draft), exist_ok=True)
        with open(draft, "w+b") as file:
            yield file
            file.flush()
            if not remote:
                os.fsync(file.fileno())
        if remote:
            with_retries(url, lambda fs: fs.put_file(draft, url))
        else:
            os.replace(draft, url)
    except OSError as error:
        raise StoreUnavailable(f"Cannot write {url}: {error.strerror or error}. Finished work is kept.") from error
    finally:
        with suppress(OSError):
            os.unlink(draft)


def remove(url: str) -> None:
    with suppress(FileNotFoundError):
        with_retries(url, lambda fs: fs.rm_file(url))


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def describe(url: str, retry_seconds: float = RETRY_SECONDS) -> Entry | None:
    """Size and stamp of a file or folder; None if it is not there."""
    try:
        if is_remote(url):
            return _remote_entry(url, with_retries(url, lambda fs: fs.info(url), retry_seconds))
        status = os.stat(url)
    except OSError, ValueError:
        return None
    return Entry(url, status.st_size, f"{status.st_mtime_ns:x}-{status.st_mode:o}", stat.S_ISDIR(status.st_mode))


def _remote_entry(url: str, info: dict[str, Any]) -> Entry:
    stamp = next((info[field] for field in ("ETag", "etag", "mtime", "LastModified") if info.get(field)), "")
    return Entry(url, info.get("size") or 0, str(stamp), info["type"] == "directory")


def list_folder(url: str) -> list[Entry]:
    """What a folder holds, by name. A missing folder holds nothing, and a broken link is a file of size -1."""
    try:
        if not is_remote(url):
            paths = (os.path.join(url, name) for name in sorted(os.listdir(url)))
            return [describe(path) or Entry(path, -1, "") for path in paths]
        listing = with_retries(url, lambda fs: fs.ls(url, detail=True))
    except FileNotFoundError, NotADirectoryError:
        return []
    except PermissionError:
        raise LabelmillError(f"Cannot list {url}: permission denied.") from None
    inside = filesystem(url)._strip_protocol(url) + "/"
    below = (info for info in listing if info["name"].startswith(inside))
    named = ((info["name"].removeprefix(inside).rstrip("/"), info) for info in below)
    return sorted({name: _remote_entry(f"{url}/{name}", info) for name, info in named if name}.values())


def walk(url: str, prune: Callable[[str, list[Entry]], list[Entry]] = lambda _, entries: entries) -> Iterator[Entry]:
    """Every file under a folder; `prune` chooses among a folder's entries. Links are followed, but not in loops."""
    level: list[tuple[str, frozenset[str]]] = [(url, frozenset())]
    while level:
        folders, level = level, []
        listings = prefetch_map(list_folder, (folder for folder, _ in folders), concurrency(url))
        for (folder, above), entries in zip(folders, listings):
            real = folder if is_remote(folder) else os.path.realpath(folder)
            for entry in prune(folder, entries) if real not in above else ():
                if entry.is_folder:
                    level.append((entry.url, above | {real}))
                else:
                    yield entry


def concurrency(url: str) -> int:
    return REMOTE_REQUESTS if is_remote(url) else 0


def prefetch_map[T, R](function: Callable[[T], R], items: Iterable[T], threads: int, window: int = 0) -> Iterator[R]:
    """`map` on threads, in order, and never more than `window` items ahead of its reader."""
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > (window or threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def chunked[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def fingerprint(content: object) -> str:
    """A short name for bytes or for anything that JSON can hold."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:20]
