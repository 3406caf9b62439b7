"""A folder of ReLabel's label maps: one `.pt` file per image, under the image's own relative path."""

import posixpath

from labelmill.errors import BadSample
from labelmill.storage import files


def map_path(sample_id: str) -> str:
    """An image's map, within the folder of maps. An id's `..` cannot lead outside it."""
    path = "/".join("__" if part == ".." else part for part in sample_id.split("/") if part not in ("", "."))
    return f"{posixpath.splitext(path)[0]}.pt"


def maps_listing(folder: str) -> str | None:
    """A fingerprint of the folder's maps, which changes when any of them does. None if it has none."""
    maps = (entry for entry in files.walk(folder) if entry.name.endswith(".pt"))
    parts = list(map(files.fingerprint, files.chunked(maps, 10_000)))
    return files.fingerprint(parts) if parts else None


def read_map(folder: str, sample_id: str) -> bytes:
    try:
        return files.read(f"{folder}/{map_path(sample_id)}")
    except FileNotFoundError:
        raise BadSample("it has no label map") from None
