"""The versions of a dataset. Each keeps a copy of its index, `index-vN.json`, which says what files it needs."""

import re
from collections.abc import Iterable

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.index import Index, encode_index, read_index

_DATA_FOLDERS = ("shards", "annotations", "declined", "rejects", "plan/shards")
_INDEX_COPY = re.compile(r"index-v(\d+)\.json")
_OUR_FILE = re.compile(r"(\d{6}-)?[0-9a-f]{8,}\.(tar|parquet)|\.[0-9a-f]{32}\.draft")


def saved_versions(folder: str) -> list[int]:
    matches = (_INDEX_COPY.fullmatch(entry.name) for entry in files.list_folder(folder))
    return sorted(int(match.group(1)) for match in matches if match)


def next_version(folder: str) -> str:
    return f"v{max(saved_versions(folder), default=0) + 1}"


def save_version(folder: str, index: Index) -> None:
    files.write(f"{folder}/index-{index['version']}.json", encode_index(index))


def data_files(folder: str) -> list[str]:
    """Every tar, table and unfinished draft that runs have left, whether or not an index names it."""
    entries = (entry for kind in _DATA_FOLDERS for entry in files.walk(f"{folder}/{kind}"))
    return [entry.url for entry in entries if _OUR_FILE.fullmatch(entry.name)]


def named_files(folder: str, index: Index) -> set[str]:
    listed = (*index["shardlist"], *index["annotations"], *index["declined"], index["rejected"])
    return {f"{folder}/{file['url']}" for file in listed}


def tidy(folder: str, candidates: Iterable[str], keep_versions: int) -> None:
    """Drop the oldest versions, with those of `candidates` that only they need."""
    dropped = saved_versions(folder)[:-keep_versions]
    for version in dropped:
        files.remove(f"{folder}/index-v{version}.json")
    remove_spare(folder, candidates)
    for version in dropped:
        for kind in ("shards", "annotations"):
            files.remove_if_empty(f"{folder}/{kind}/v{version}")


def remove_spare(folder: str, candidates: Iterable[str]) -> None:
    """Remove those of `candidates` that no index names."""
    try:
        indexes = [read_index(f"{folder}/index-v{version}.json") for version in saved_versions(folder)]
        needed = set().union(*(named_files(folder, index) for index in [*indexes, read_index(folder)]))
    except LabelmillError:
        return  # without every index, no file is known to be spare
    list(files.prefetch_map(files.remove, set(candidates) - needed, files.concurrency(folder)))
