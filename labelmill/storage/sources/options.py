from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from labelmill.storage.samples import Sample

_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information")


@dataclass(frozen=True)
class ReadOptions:
    """What the flow needs of each sample, and the `read` section of its settings."""

    needs: Literal["label", "caption", "image"] = "image"
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    caption_column: str | None = None
    class_names: str | None = None
    encoding: str = "utf-8-sig"
    scratch: Callable[[], str] = field(kw_only=True)  # a folder for unpacked images; asked for only when there are any
    elsewhere: Callable[[str], Sample] | None = None  # finds an image that COCO JSON names and its folder lacks


def is_litter(name: str) -> bool:
    """What file managers, notebooks and storage systems leave behind."""
    return name.startswith(".") or name in _LITTER
