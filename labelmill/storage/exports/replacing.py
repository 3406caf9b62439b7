"""Replace what an earlier export wrote, and never a file that somebody has changed since.

A hidden file records the checksums: one beside a single file, or one for all the files of a folder.
"""

import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from labelmill.errors import LabelmillError
from labelmill.storage import files

_RECORD = ".labelmill-export"
_FORMAT = 1
_THREADS = 8

Content = bytes | Callable[[IO[bytes]], None]
"""A file's bytes, or a function that writes them."""


def check_replaceable(url: str, new: str | None = None) -> None:
    """Raise unless the file is missing, empty, as labelmill left it, or already of the `new` checksum."""
    entry = files.describe(url, retry_seconds=0)
    if entry is None or not (entry.size or entry.is_folder):
        return
    recorded = _read(_record_beside(url)).decode(errors="replace").split()
    if entry.is_folder or _checksum_of_file(url) not in (*recorded, new):
        raise _changed([url]) if recorded else _foreign(url)


@contextmanager
def replacing(url: str) -> Iterator[IO[bytes]]:
    """Write one file. It is checked at the last moment, so work that is slow should `check_replaceable` first."""
    with files.creating(url) as file:
        yield file
        file.seek(0)
        check_replaceable(url, new := _checksum_of_stream(file))
        # Both count until the file is in place, in case the process ends in between.
        files.write(_record_beside(url), b" ".join([*_read(_record_beside(url)).split(), new.encode()]))
    files.write(_record_beside(url), new.encode())


def replace_file(url: str, content: Content) -> None:
    with replacing(url) as file:
        _write(content, file)


def replace_folder(
    folder: str, contents: Callable[[], Iterable[tuple[str, Content]]], kind: re.Pattern[str], remove_others: bool
) -> None:
    """Write `contents`, by relative path. If any file stands in the way, nothing is touched.

    `kind` matches the paths that such exports have. With `remove_others`, those of the earlier export go first.
    """
    recorded = _folder_record(folder)
    present = (entry.url.removeprefix(f"{folder}/") for entry in files.walk(folder))
    earlier = list(filter(kind.fullmatch, present))
    checksums = files.prefetch_map(lambda path: _checksum_of_file(f"{folder}/{path}"), earlier, _threads(folder))
    found = zip(earlier, checksums)
    unknown = {path: checksum for path, checksum in found if checksum != recorded.get(path)}
    # Without a record, as after an export that was killed, every file of this kind may be the earlier export's.
    removed = [path for path in earlier if path in recorded or not recorded] if remove_others else []
    if unknown:
        coming = {path: checksum_of(content) for path, content in contents() if path in unknown}
        touched = {*coming, *removed}
        if lost := [path for path in unknown if path in touched and unknown[path] != coming.get(path)]:
            raise _changed([f"{folder}/{path}" for path in lost]) if recorded else _foreign(folder)

    def save_record() -> None:
        files.write(f"{folder}/{_RECORD}", json.dumps({"format": _FORMAT, "files": dict(recorded)}).encode())

    def write(named: tuple[str, Content]) -> None:
        path, content = named
        with files.creating(f"{folder}/{path}") as file:
            _write(content, file)
            file.seek(0)
            checksum = _checksum_of_stream(file)
        recorded[path] = checksum

    save_record()
    try:
        for path in removed:
            files.remove(f"{folder}/{path}")
            recorded.pop(path, None)
        for _ in files.prefetch_map(write, contents(), _threads(folder)):
            pass
    finally:
        save_record()


def checksum_of(content: Content) -> str:
    _write(content, sink := _Hashing())
    return sink.digest.hexdigest()


class _Hashing(io.BytesIO):
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> int:
        self.digest.update(data)
        return len(data)


def _folder_record(folder: str) -> dict[str, str]:
    """The checksum of each file that labelmill wrote into the folder, which must be an export or empty."""
    entry = files.describe(folder, retry_seconds=0)
    if entry and not (entry.is_folder and (files.describe(f"{folder}/{_RECORD}") or not files.list_folder(folder))):
        raise _foreign(folder)
    with suppress(ValueError, KeyError):
        return json.loads(_read(f"{folder}/{_RECORD}"))["files"]
    return {}


def _record_beside(url: str) -> str:
    return f"{files.parent(url)}/.{url.rpartition('/')[2]}{_RECORD}"


def _read(url: str) -> bytes:
    return files.read(url) if files.describe(url) else b""


def _write(content: Content, file: IO[bytes]) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


def _checksum_of_file(url: str) -> str:
    with files.open_file(url) as file:
        return _checksum_of_stream(file)


def _checksum_of_stream(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def _threads(folder: str) -> int:
    return files.concurrency(folder) or _THREADS


def _foreign(url: str) -> LabelmillError:
    cause = "exists and is not a labelmill export, or has no checksum to show that it is unedited"
    return LabelmillError(f"{url} {cause}. Choose another output, or delete it.")


def _changed(urls: list[str]) -> LabelmillError:
    others = f", and so have {len(urls) - 1:,} other files" if len(urls) > 1 else ""
    advice = "Choose another output, or delete what you no longer need."
    return LabelmillError(f"{urls[0]} has changed since labelmill wrote it{others}. Nothing was replaced. {advice}")
