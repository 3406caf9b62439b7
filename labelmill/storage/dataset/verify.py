"""Check a dataset's files against its index."""

import hashlib
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.index import FileEntry, Index, read_index
from labelmill.storage.dataset.reader import Dataset, open_dataset
from labelmill.storage.files import AnyPath

REJECTS = "rejected.parquet"
_THREADS = 4


def verify(dataset: AnyPath) -> str:
    """Check every file of a dataset against its index. Returns its counts, in words, and raises if it is damaged."""
    opened = open_dataset(dataset)
    if faults := find_faults(opened):
        listed = "".join(f"\n  {fault}" for fault in faults)
        advice = "Run its flow again to repair it." if _is_current(opened) else "Only the current version is repaired."
        raise LabelmillError(f"Version {opened.index['version']} of {opened.folder} is damaged. {advice}{listed}")
    tars, rejected = len(opened.index["shardlist"]), opened.index["rejected"]["nsamples"]
    return f"{opened.folder} is whole. Samples: {len(opened):,}. Tars: {tars:,}. Rejects: {rejected:,}."


def find_faults(dataset: Dataset) -> list[str]:
    """Read every byte, and describe each fault."""
    folder, index = dataset.folder, dataset.index
    # rejected.parquet is the current version's. Up to labelmill 0.3.0, a version had no copy of its own.
    rejects = [index["rejected"]] if index["rejected"]["url"] != REJECTS else []
    rejects += [index["rejected"] | {"url": REJECTS}] if _is_current(dataset) else []
    listed = [*index["shardlist"], *index["annotations"], *index["declined"], *rejects]
    faults = list(filter(None, files.prefetch_map(lambda file: _fault(folder, file), listed, _THREADS)))
    if faults:
        with suppress(OSError, LabelmillError):  # so that the next run reads every file too, and mends these
            files.remove(_checked_url(folder))
        return faults
    tables = [*index["annotations"], *rejects[:1]]
    ids = pa.concat_tables(files.read_table(f"{folder}/{table['url']}", ["id"]) for table in tables)["id"]
    distinct, expected = pc.count_distinct(ids).as_py(), sum(table["nsamples"] for table in tables)
    return [] if distinct == len(ids) == expected else [f"{len(ids)} rows with {distinct} ids, for {expected} samples"]


def _is_current(dataset: Dataset) -> bool:
    with suppress(LabelmillError):
        return dataset.index == read_index(dataset.folder)
    return False


def damaged_files(folder: str, index: Index) -> set[str]:
    """The index's damaged tars and annotations. A file that has not been touched since its last check is not read."""
    checked = {}
    with suppress(FileNotFoundError, ValueError):
        checked = json.loads(files.read(_checked_url(folder)))
    stamps = _stamps(folder, index)
    listed = (*index["shardlist"], *index["annotations"])
    unsure = [file for file in listed if stamps.get(file["url"], "missing") != checked.get(file["url"])]
    faults = files.prefetch_map(lambda file: _fault(folder, file), unsure, _THREADS)
    return {file["url"] for file, fault in zip(unsure, faults) if fault}


def note_checked(folder: str, index: Index) -> None:
    files.write(_checked_url(folder), json.dumps(_stamps(folder, index)).encode())


def _checked_url(folder: str) -> str:
    return f"{folder}/plan/checked.json"


def _stamps(folder: str, index: Index) -> dict[str, str]:
    folders = (f"{folder}/{kind}/{index['version']}" for kind in ("shards", "annotations"))
    entries = (entry for inner in folders for entry in files.list_folder(inner))
    return {entry.url.removeprefix(f"{folder}/"): f"{entry.size}-{entry.stamp}" for entry in entries}


def _fault(folder: str, file: FileEntry) -> str | None:
    url = f"{folder}/{file['url']}"
    entry = files.describe(url)
    if entry is None:
        return f"{file['url']} is missing"
    if entry.size != file["filesize"]:
        change = "truncated" if entry.size < file["filesize"] else "altered"
        return f"{file['url']} is {change}: {entry.size} bytes instead of {file['filesize']}"

    def checksum(_: object) -> str:
        digest = hashlib.sha256()
        with files.open_file(url) as stream:
            while block := stream.read(1 << 22):
                digest.update(block)
        return digest.hexdigest()

    altered = files.with_retries(url, checksum) != file["sha256"]
    return f"{file['url']} is altered: its checksum differs" if altered else None
