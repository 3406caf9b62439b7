"""A folder of images, or of tars or Parquet files that hold them. The folders at its top name the classes."""

from collections.abc import Iterator
from functools import cache, partial

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.deadlines import DISK
from labelmill.storage.images import is_image_name
from labelmill.storage.output import is_ours
from labelmill.storage.samples import BROKEN_LINK, Sample
from labelmill.storage.sources import archives, sidecars, tables, unpacking
from labelmill.storage.sources.class_names import validation_labels
from labelmill.storage.sources.options import ReadOptions, is_litter

_HELD_OUT = {"val", "valid", "validation", "test"}


def read_folder(folder: str, options: ReadOptions) -> Iterator[Sample]:
    if options.needs == "label":
        _refuse_splits(folder)
    packed: list[files.Entry] = []
    solution = cache(partial(validation_labels, folder))
    beside: dict[str, dict[str, files.Entry]] = {}  # the sidecars of the current folder, by stem and suffix

    def prune(url: str, entries: list[files.Entry]) -> list[files.Entry]:
        if url != folder and any(entry.name == "plan" for entry in entries) and is_ours(url):
            return []
        entries = [entry for entry in entries if not is_litter(entry.name)]
        packed.extend(entry for entry in entries if _is_packed(entry))
        beside.clear()
        for entry in entries:
            stem, _, suffix = entry.url.rpartition(".")
            if suffix.lower() in ("txt", "json") and not entry.is_folder and 0 < entry.size <= sidecars.MAX_BYTES:
                beside.setdefault(stem, {})[suffix.lower()] = entry
        return entries

    def describe(found: tuple[files.Entry, dict[str, files.Entry]]) -> Sample:
        entry, companions = found
        path = entry.url[len(folder) :].lstrip("/")
        if entry.size < 0 and not is_image_name(entry.name):  # it may have been a whole class
            return Sample(path, entry.url, problem=BROKEN_LINK)
        label = path.partition("/")[0] if "/" in path and options.needs == "label" else None
        if options.needs == "label" and entry.name.startswith("ILSVRC2012_val_") and label in (None, "val"):
            label = solution().get(entry.name.rpartition(".")[0])
        sample = Sample(path, entry.url, entry.size, entry.stamp, label)
        if not companions:
            return sample
        try:
            contents = {suffix: DISK.read(one.url, one.size) for suffix, one in companions.items()}
        except OSError as error:
            return sample._replace(problem=f"its caption file cannot be read: {error.strerror or 'it is gone'}")
        described = sidecars.with_sidecars(sample, contents, options)
        # Only a flow that needs captions has reason to reject an image for what lies beside it.
        return sample if described.problem and options.needs != "caption" else described

    pictures = (entry for entry in files.walk(folder, prune) if is_image_name(entry.name) or entry.size < 0)
    paired = ((entry, beside.get(entry.url) or beside.get(entry.url.rpartition(".")[0], {})) for entry in pictures)
    yield from files.prefetch_map(describe, paired, files.concurrency(folder))
    yield from archives.read_tars((entry for entry in packed if archives.is_tar(entry.name)), folder, options)
    if not any(archives.is_tar(entry.name) for entry in packed):  # beside tars, Parquet is img2dataset's bookkeeping
        for entry in packed:
            if unpacking.image_column(unpacking.parquet_schema(entry.url), options.path_column):
                yield from tables.read_table(entry, entry.url[len(folder) :].lstrip("/"), options)


def _is_packed(entry: files.Entry) -> bool:
    return not entry.is_folder and (archives.is_tar(entry.name) or entry.name.endswith(".parquet"))


def _refuse_splits(folder: str) -> None:
    """Raise if the class folders are really splits. `train` alone may be a class, as in COCO."""
    tops = {entry.name.lower(): entry.url for entry in files.list_folder(folder) if entry.is_folder}
    if "train" in tops and tops.keys() & _HELD_OUT:
        splits = " or ".join(url for name, url in tops.items() if name in {"train", *_HELD_OUT})
        raise LabelmillError(f"{folder} holds splits, not classes. Which one is the source: {splits}?")
