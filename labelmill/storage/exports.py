"""A dataset in the formats that other trainers read."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from labelmill.errors import LabelmillError
from labelmill.storage import files, masks
from labelmill.storage.dataset import Dataset
from labelmill.storage.label_exports import Rows, write_csv, write_imagenet_tsv, write_ram

MARK = {"exported_by": "labelmill"}
_MARKER_FILE = ".labelmill-export"
_OUR_FILE = re.compile(
    r"(images|labels)/(train/)?[0-9a-f]{20}\.(jpg|txt)|annotations\.(jsonl?|csv|tsv)|data\.yaml|classes\.txt"
)

Row = dict[str, Any]


def export(dataset: Dataset, format_name: str, output: str) -> str:
    """A folder gets the images too. A file names them by their ids. Returns what was written, in words."""
    alone = format_name != "yolo" and output.lower().endswith((".json", ".jsonl", ".csv", ".tsv"))
    of_labels = format_name in _LABEL_WRITERS
    check_ours(output, alone)
    boxed = set() if of_labels else {(one["index"], one["name"]) for one in _regions(dataset)}
    names = [name for _, name in sorted(boxed)]

    def rows() -> Iterator[Row]:
        return (row | {"file_name": row["id"] if alone else f"{row['key']}.jpg"} for row in dataset.annotations())

    if not alone:
        dataset.tar_url(0)
        _empty(output)
        folder = f"{output}/images/train" if format_name == "yolo" else f"{output}/images"
        pictures = (
            (f"{folder}/{row['key']}.jpg", jpeg) for row, jpeg in zip(dataset.annotations(["key"]), dataset.jpegs())
        )
        _write_all(pictures, output)
    if format_name == "yolo":
        _write_yolo(rows, names, output)
    else:
        suffix = {"odvg": "jsonl", "csv": "csv", "imagenet-tsv": "tsv"}.get(format_name, "json")
        if format_name in ("ram", "imagenet-tsv"):  # these hold indices alone
            listed = "".join(f"{' '.join(name.split())}\n" for name in dataset.classes)
            files.write(f"{output}.classes.txt" if alone else f"{output}/classes.txt", listed.encode())
        creating = marked_file if of_labels and alone else files.creating
        with creating(output if alone else f"{output}/annotations.{suffix}") as file:
            (_WRITERS | _LABEL_WRITERS)[format_name](rows, names, file)
    column, noun = ("labels", "labels") if of_labels else ("regions", "boxes")
    return f"{sum(len(row[column]) for row in dataset.annotations([column])):,} {noun} of {len(dataset):,} images"


@contextmanager
def marked_file(output: str) -> Iterator[IO[bytes]]:
    """For a format with no room for our mark. A hidden file beside it holds the checksum of what we wrote."""
    check_ours(output, alone=True)
    with files.creating(output) as file:
        yield file
    files.write(_mark_beside(output), _checksum(output))


def _mark_beside(file: str) -> str:
    return f"{files.parent(file)}/.{file.rpartition('/')[2]}{_MARKER_FILE}"


def _is_as_we_left_it(file: str) -> bool:
    return bool(files.describe(_mark_beside(file))) and files.read(_mark_beside(file)) == _checksum(file)


def _checksum(file: str) -> bytes:
    with files.open_file(file) as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest().encode()  # type: ignore[call-overload]


def _regions(dataset: Dataset) -> Iterator[Row]:
    return (region for row in dataset.annotations(["regions"]) for region in row["regions"])


def check_ours(output: str, alone: bool) -> None:
    entry = files.describe(output, patience=0)
    if entry is None:
        return
    if entry.is_folder:
        ours = not alone and (not files.list_folder(output) or files.describe(f"{output}/{_MARKER_FILE}"))
    else:
        ours = alone and (
            not entry.size or json.dumps(MARK)[1:-1].encode() in files.read(output, 0, 100) or _is_as_we_left_it(output)
        )
    if not ours:
        raise LabelmillError(f"{output} exists and is not a labelmill export. Choose another output.")


def claim_folder(output: str) -> None:
    check_ours(output, alone=False)
    files.write(f"{output}/{_MARKER_FILE}", b"")


def _empty(output: str) -> None:
    """Remove an earlier export, whose leftovers a trainer would read too. The annotations go first."""
    claim_folder(output)
    for entry in files.walk(output):
        if _OUR_FILE.fullmatch(entry.url.removeprefix(f"{output}/")):
            files.remove(entry.url)


def _write_all(contents: Iterable[tuple[str, bytes]], output: str) -> None:
    for _ in files.ahead(lambda pair: files.write(*pair), contents, files.concurrency(output) or 8):
        pass


def _write_json(file: IO[bytes], **lists: Iterable[Row]) -> None:
    """One object of long lists, without holding them."""
    file.write(json.dumps({"info": MARK})[:-1].encode())
    for name, entries in lists.items():
        file.write(f',\n"{name}": ['.encode())
        for number, entry in enumerate(entries):
            file.write(b",\n"[not number :] + json.dumps(entry).encode())
        file.write(b"]")
    file.write(b"}\n")


def _images(rows: Rows, caption: Callable[[Row], str | None]) -> Iterator[Row]:
    for number, row in enumerate(rows(), 1):
        fields = {"id": number, "file_name": row["file_name"], "width": row["width"], "height": row["height"]}
        yield fields | {"source_id": row["id"]} | ({"caption": text} if (text := caption(row)) is not None else {})


def _annotations(rows: Rows, regions_of: Callable[[Row], list[Row]], more: Callable[[Row], Row]) -> Iterator[Row]:
    each = ((image, region) for image, row in enumerate(rows(), 1) for region in regions_of(row))
    for number, (image, region) in enumerate(each, 1):
        left, top, right, bottom = region["box"]
        width, height = round(right - left, 2), round(bottom - top, 2)
        fields = {"id": number, "image_id": image, "bbox": [left, top, width, height], "area": round(width * height, 2)}
        yield fields | {"iscrowd": 0, "score": region["score"]} | more(region)


def _write_coco(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    ids = {name: number for number, name in enumerate(names, 1)}

    def more(region: Row) -> Row:
        mask = {"segmentation": region["mask"], "area": masks.area(region["mask"])} if region["mask"] else {}
        return {"category_id": ids[region["name"]], **mask}

    _write_json(
        file,
        images=_images(rows, lambda row: next(iter(row["captions"]), None)),
        annotations=_annotations(rows, lambda row: row["regions"], more),
        categories=({"id": number, "name": name} for name, number in ids.items()),
    )


def _grounded(row: Row) -> tuple[str, list[Row]]:
    """The caption, and the regions, each with a span. A name that is not in the caption is appended to it."""
    caption, spans, regions = next(iter(row["captions"]), ""), dict[str, list[int]](), []
    for region in row["regions"]:
        name = region["name"]
        if not region["span"] and name not in spans:
            caption += (". " if caption else "") + name
            spans[name] = [len(caption) - len(name), len(caption)]
        regions.append(region | {"span": region["span"] or spans[name]})
    return caption, regions


def _write_goldg(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    def more(region: Row) -> Row:
        return {"category_id": 1, "tokens_positive": [region["span"]], "tokens": region["name"]}

    _write_json(
        file,
        images=_images(rows, lambda row: _grounded(row)[0]),
        annotations=_annotations(rows, lambda row: _grounded(row)[1], more),
        categories=[{"id": 1, "name": "object"}],
    )


def _write_odvg(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    for row in rows():
        caption, regions = _grounded(row)
        listed = [{"bbox": one["box"], "phrase": one["name"], "tokens_positive": [one["span"]]} for one in regions]
        line = MARK | {"filename": row["file_name"], "height": row["height"], "width": row["width"]}
        if listed:  # Open-GroundingDino fails on an image without one
            file.write(json.dumps(line | {"grounding": {"caption": caption, "regions": listed}}).encode() + b"\n")


def _write_yolo(rows: Rows, names: list[str], output: str) -> None:
    import yaml

    numbers = {name: number for number, name in enumerate(names)}

    def lines(row: Row) -> Iterator[str]:
        for region in row["regions"]:
            left, top, right, bottom = (
                value / row[side] for value, side in zip(region["box"], ("width", "height") * 2)
            )
            shares = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            yield f"{numbers[region['name']]} {' '.join(f'{share:.6f}' for share in shares)}\n"

    _write_all(((f"{output}/labels/train/{row['key']}.txt", "".join(lines(row)).encode()) for row in rows()), output)
    described = {"train": "images/train", "val": "images/train", "names": dict(enumerate(names))}
    text = "# Point val at human labels of your own: these are model-labelled.\n" + yaml.safe_dump(
        described, sort_keys=False
    )
    files.write(f"{output}/data.yaml", text.encode())


_WRITERS = {"coco": _write_coco, "goldg": _write_goldg, "odvg": _write_odvg}
_LABEL_WRITERS = {"csv": write_csv, "ram": write_ram, "imagenet-tsv": write_imagenet_tsv}
