"""A lock for reading a small file, changing it and writing it back."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from labelmill.errors import LabelmillError
from labelmill.storage import files

_SECONDS = 20


@contextmanager
def editing(url: str) -> Iterator[None]:
    """Keep out other threads and processes. For a file in an object store, those of this machine."""
    folder, _, name = url.rpartition("/")
    if files.is_remote(url):
        folder, name = tempfile.gettempdir(), f"labelmill-{os.getuid()}-{files.fingerprint(url)}"
    lock = FileLock(f"{folder}/.{name}.lock", timeout=_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise LabelmillError(f"Another program has been writing {url} for {_SECONDS} s.") from None
    except OSError as error:
        raise LabelmillError(f"Cannot write {url}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
