"""A dataset in the formats that other trainers read."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from labelmill.storage import masks
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import Record
from labelmill.storage.exports.labels import Rows, write_csv, write_imagenet_tsv, write_json_list, write_ram
from labelmill.storage.exports.replacing import Content, check_replaceable, checksum_of, replace_file, replace_folder

MARK = {"exported_by": "labelmill"}
_OUR_FILE = re.compile(
    r"(images|labels)/(train/)?[0-9a-f]{20}\.(jpg|txt)|annotations\.(jsonl?|csv|tsv)|data\.yaml|classes\.txt"
)
_SUFFIXES = {"odvg": "jsonl", "csv": "csv", "imagenet-tsv": "tsv"}
_OF_INDICES_ALONE = ("ram", "imagenet-tsv")


def export_dataset(dataset: Dataset, format_name: str, output: str, every_class: bool = True) -> str:
    """Export to a folder, with the images, or to one file, which names them by id. Returns what was written.

    Without `every_class`, the classes that have no box are left out of the formats for boxes.
    """
    alone = format_name != "yolo" and output.lower().endswith((".json", ".jsonl", ".csv", ".tsv"))
    of_labels = format_name in _LABEL_WRITERS
    names = dataset.classes
    if not (every_class or of_labels):
        names = [name for _, name in sorted({(one["index"], one["name"]) for one in _regions(dataset)})]
    class_list = "".join(f"{' '.join(name.split())}\n" for name in dataset.classes).encode()

    def rows() -> Iterator[Record]:
        return (row | {"file_name": row["id"] if alone else f"{row['key']}.jpg"} for row in dataset.annotations())

    def write_annotations(file: IO[bytes]) -> None:
        (_WRITERS | _LABEL_WRITERS)[format_name](rows, names, file)

    def contents() -> Iterator[tuple[str, Content]]:
        folder = "images/train" if format_name == "yolo" else "images"
        for row, jpeg in zip(dataset.annotations(["key"]), dataset.jpegs()):
            yield f"{folder}/{row['key']}.jpg", jpeg
        if format_name in _OF_INDICES_ALONE:
            yield "classes.txt", class_list
        if format_name == "yolo":
            yield from _yolo_files(rows, names)
        else:
            yield f"annotations.{_SUFFIXES.get(format_name, 'json')}", write_annotations

    if not alone:
        dataset.tar_url(0)
        replace_folder(output, contents, _OUR_FILE, remove_others=True)
    elif format_name in _OF_INDICES_ALONE:
        check_replaceable(f"{output}.classes.txt", checksum_of(class_list))
        replace_file(output, write_annotations)
        replace_file(f"{output}.classes.txt", class_list)
    else:
        replace_file(output, write_annotations)
    column, noun = ("labels", "labels") if of_labels else ("regions", "boxes")
    return f"{sum(len(row[column]) for row in dataset.annotations([column])):,} {noun} of {len(dataset):,} images"


def _regions(dataset: Dataset) -> Iterator[Record]:
    return (region for row in dataset.annotations(["regions"]) for region in row["regions"])


def _write_json(file: IO[bytes], **lists: Iterable[Record]) -> None:
    """Write one JSON object of long lists, without holding them in memory."""
    file.write(json.dumps({"info": MARK})[:-1].encode())
    for name, entries in lists.items():
        file.write(f',\n"{name}": '.encode())
        write_json_list(file, entries)
    file.write(b"}\n")


def _images(rows: Rows, caption: Callable[[Record], str | None]) -> Iterator[Record]:
    for number, row in enumerate(rows(), 1):
        fields = {"id": number, "file_name": row["file_name"], "width": row["width"], "height": row["height"]}
        yield fields | {"source_id": row["id"]} | ({"caption": text} if (text := caption(row)) is not None else {})


def _annotations(
    rows: Rows, regions_of: Callable[[Record], list[Record]], more: Callable[[Record], Record]
) -> Iterator[Record]:
    each = ((image, region) for image, row in enumerate(rows(), 1) for region in regions_of(row))
    for number, (image, region) in enumerate(each, 1):
        left, top, right, bottom = region["box"]
        width, height = round(right - left, 2), round(bottom - top, 2)
        fields = {"id": number, "image_id": image, "bbox": [left, top, width, height], "area": round(width * height, 2)}
        yield fields | {"iscrowd": 0, "score": region["score"]} | more(region)


def _write_coco(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    ids = {name: number for number, name in enumerate(names, 1)}

    def more(region: Record) -> Record:
        mask = {"segmentation": region["mask"], "area": masks.area(region["mask"])} if region["mask"] else {}
        return {"category_id": ids[region["name"]], **mask}

    _write_json(
        file,
        images=_images(rows, lambda row: next(iter(row["captions"]), None)),
        annotations=_annotations(rows, lambda row: row["regions"], more),
        categories=({"id": number, "name": name} for name, number in ids.items()),
    )


def _grounded(row: Record) -> tuple[str, list[Record]]:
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
    def more(region: Record) -> Record:
        return {"category_id": 1, "tokens_positive": [region["span"]], "tokens": region["name"]}

    images = _images(rows, lambda row: _grounded(row)[0])
    annotations = _annotations(rows, lambda row: _grounded(row)[1], more)
    _write_json(file, images=images, annotations=annotations, categories=[{"id": 1, "name": "object"}])


def _write_odvg(rows: Rows, names: list[str], file: IO[bytes]) -> None:
    for row in rows():
        caption, regions = _grounded(row)
        listed = [{"bbox": one["box"], "phrase": one["name"], "tokens_positive": [one["span"]]} for one in regions]
        line = MARK | {"filename": row["file_name"], "height": row["height"], "width": row["width"]}
        if listed:  # Open-GroundingDino fails on an image without one
            file.write(json.dumps(line | {"grounding": {"caption": caption, "regions": listed}}).encode() + b"\n")


def _yolo_files(rows: Rows, names: list[str]) -> Iterator[tuple[str, bytes]]:
    import yaml

    numbers = {name: number for number, name in enumerate(names)}

    def lines(row: Record) -> Iterator[str]:
        for region in row["regions"]:
            sides = ("width", "height") * 2
            left, top, right, bottom = (value / row[side] for value, side in zip(region["box"], sides))
            fractions = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            yield f"{numbers[region['name']]} {' '.join(f'{fraction:.6f}' for fraction in fractions)}\n"

    for row in rows():
        yield f"labels/train/{row['key']}.txt", "".join(lines(row)).encode()
    described = {"train": "images/train", "val": "images/train", "names": dict(enumerate(names))}
    content = yaml.safe_dump(described, sort_keys=False)
    text = "# Point val at human labels of your own: these are model-labelled.\n" + content
    yield "data.yaml", text.encode()


_WRITERS = {"coco": _write_coco, "goldg": _write_goldg, "odvg": _write_odvg}
_LABEL_WRITERS = {"csv": write_csv, "ram": write_ram, "imagenet-tsv": write_imagenet_tsv}
