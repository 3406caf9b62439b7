from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    """What the flow needs of each sample, and the `read` section of its settings."""

    needs: Literal["label", "caption", "image"] = "image"
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    caption_column: str | None = None
    encoding: str = "utf-8-sig"
