"""A dataset's labels or tags in the formats that other trainers read."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from labelmill.errors import LabelmillError
from labelmill.storage.dataset.records import Record
from labelmill.storage.spreadsheets import csv_line

Rows = Callable[[], Iterator[Record]]  # annotation rows with a "file_name", as often as they are needed


def write_csv(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    file.write(csv_line(["path", "tags", "scores"]))
    for row in rows():
        tags, scores = ("|".join(str(label[field]) for label in row["labels"]) for field in ("name", "score"))
        file.write(csv_line([row["file_name"], tags, scores]))


def write_json_list(file: IO[bytes], entries: Iterable[Record], end: bytes = b"]") -> None:
    """Write a JSON list with one entry per line, without holding it in memory."""
    file.write(b"[")
    for number, entry in enumerate(entries):
        file.write((b",\n" if number else b"\n") + json.dumps(entry).encode())
    file.write(end)


def write_ram(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    def entry(row: Record) -> Record:
        captions = row["captions"] or [""]  # RAM's loader draws one caption, so every image needs one
        return {
            "image_path": row["file_name"],
            "caption": captions,
            "parse_label_id": row.get("caption_tags") or [[] for _ in captions],
            "union_label_id": sorted(label["index"] for label in row["labels"]),
        }

    write_json_list(file, map(entry, rows()), end=b"\n]\n")


def write_imagenet_tsv(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    """Write the relabelling paper's TSV. An image without its original label has its best one there."""
    for row in rows():
        if any(mark in row["file_name"] for mark in "\t\r\n"):
            raise LabelmillError(f"This format cannot hold the path {row['file_name']!r}. Export to a folder instead.")
        labels = row["labels"]
        original = next((one["index"] for one in sorted(labels, key=lambda one: one["source"] != "original")), -1)
        indices = ",".join(str(one["index"]) for one in labels)
        scores = ",".join(f"{one['score']:.4f}" for one in labels)
        path = f"./{row['file_name']}" if row["file_name"].startswith(("=", "+", "-", "@")) else row["file_name"]
        file.write(f"{path}\t{original}\t{indices}\t{scores}\n".encode())
