"""A folder of images. The folders at its top name the classes."""

from collections.abc import Iterator

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.images import is_image_name
from labelmill.storage.output import is_ours
from labelmill.storage.samples import Sample
from labelmill.storage.sources.options import ReadOptions

_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information")
_HELD_OUT = {"val", "valid", "validation", "test"}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def walk_source(folder: str) -> Iterator[files.Entry]:
    """The files under a folder, less what file managers leave and any labelmill output."""

    def prune(url: str, entries: list[files.Entry]) -> list[files.Entry]:
        if url != folder and any(entry.name == "plan" for entry in entries) and is_ours(url):
            return []
        return [entry for entry in entries if not is_litter(entry.name)]

    return files.walk(folder, prune)


def read_folder(folder: str, options: ReadOptions) -> Iterator[Sample]:
    if options.needs == "label":
        _refuse_splits(folder)
    for entry in walk_source(folder):
        if is_image_name(entry.name):
            path = entry.url[len(folder) :].lstrip("/")
            label = path.partition("/")[0] if "/" in path and options.needs == "label" else None
            yield Sample(path, entry.url, entry.size, entry.stamp, label)


def _refuse_splits(folder: str) -> None:
    """`train` alone may be a class, as in COCO."""
    tops = {entry.name.lower(): entry.url for entry in files.list_folder(folder) if entry.is_folder}
    if "train" in tops and tops.keys() & _HELD_OUT:
        splits = " or ".join(url for name, url in tops.items() if name in {"train", *_HELD_OUT})
        raise LabelmillError(f"{folder} holds splits, not classes. Which one is the source: {splits}?")
