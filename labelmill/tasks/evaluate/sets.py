"""A labelled set to score a trained model on: any source, or lists of class indices beside one, as ReaL's are."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.sources.coco import read_json
from labelmill.storage.sources.examples import EXAMPLE_SCHEMA, SourceInfo
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.metrics.truth import check_index_lists, validation_number
from labelmill.tasks.train.examples import Listed, list_examples


def truth_examples(url: str, classes: list[str], options: ReadOptions) -> Listed:
    """The images of a truth. The model's `classes` name labels that are numbers, as ImageNet-V2's folders are."""
    lists = read_json(url) if url.lower().endswith(".json") else None
    if not isinstance(lists, list):
        return _by_name(list_examples(url, options), classes)
    if options.images is None:
        raise LabelmillError(f"{url} has labels but names no images. Name those with --set read.images=FOLDER.")
    check_index_lists(url, lists, len(classes))
    unlabelled = replace(options, images=None, needs="image")
    listed = _by_name(list_examples(files.absolute(options.images), unlabelled), classes)
    rows = sorted(listed.table.to_pylist(), key=lambda row: row["id"])
    numbers = [validation_number(row["id"]) for row in rows]
    if not all(0 < number <= len(lists) for number in numbers):
        if len(rows) != len(lists):
            raise LabelmillError(f"{url} has {len(lists):,} lists, and {options.images} has {len(rows):,} images.")
        numbers = list(range(1, len(rows) + 1))
    for row, number in zip(rows, numbers):
        human: list[Any] = [{"name": classes[index], "score": 1.0, "source": "human"} for index in lists[number - 1]]
        row["labels"] = [label | {"score": 0.0} for label in row["labels"]] + human
    return Listed(SourceInfo(url, classes), pa.Table.from_pylist(rows, EXAMPLE_SCHEMA), listed.rejects)


def _by_name(listed: Listed, classes: list[str]) -> Listed:
    names = {str(index): name for index, name in enumerate(classes)}
    if not set(listed.part.classes) <= names.keys() or set(listed.part.classes) & set(classes):
        return listed
    rows = listed.table.to_pylist()
    rows = [row | {"labels": [one | {"name": names[one["name"]]} for one in row["labels"]]} for row in rows]
    return Listed(replace(listed.part, classes=classes), pa.Table.from_pylist(rows, EXAMPLE_SCHEMA), listed.rejects)
