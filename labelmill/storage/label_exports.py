"""A dataset's labels or tags in the formats that other trainers read."""

import json
from collections.abc import Callable, Iterator
from typing import IO, Any

from labelmill.errors import LabelmillError
from labelmill.storage.spreadsheets import csv_line

Rows = Callable[[], Iterator[dict[str, Any]]]  # annotation rows with a "file_name", as often as they are needed


def write_csv(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    file.write(csv_line(["path", "tags", "scores"]))
    for row in rows():
        tags, scores = ("|".join(str(label[field]) for label in row["labels"]) for field in ("name", "score"))
        file.write(csv_line([row["file_name"], tags, scores]))


def write_ram(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    """RAM's loader draws one caption, so an image without any gets an empty one."""
    file.write(b"[")
    for number, row in enumerate(rows()):
        captions = row["captions"] or [""]
        record = {
            "image_path": row["file_name"],
            "caption": captions,
            "parse_label_id": row.get("caption_tags") or [[] for _ in captions],
            "union_label_id": sorted(label["index"] for label in row["labels"]),
        }
        file.write(b",\n"[not number :] + json.dumps(record).encode())
    file.write(b"\n]\n")


def write_imagenet_tsv(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    """An image whose original label was left out has its best one in that column."""
    for row in rows():
        if any(mark in row["file_name"] for mark in "\t\r\n"):
            raise LabelmillError(f"This format cannot hold the path {row['file_name']!r}. Export to a folder instead.")
        labels = row["labels"]
        original = next((one["index"] for one in sorted(labels, key=lambda one: one["source"] != "original")), -1)
        indices, scores = (
            ",".join(str(one["index"]) for one in labels),
            ",".join(f"{one['score']:.4f}" for one in labels),
        )
        path = f"./{row['file_name']}" if row["file_name"].startswith(("=", "+", "-", "@")) else row["file_name"]
        file.write(f"{path}\t{original}\t{indices}\t{scores}\n".encode())
