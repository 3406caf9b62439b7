"""The COCO file of the boxes that a person draws. Only finished images are among its `images`.

Each save reads the file again and changes one image, under a lock. So no tab or process undoes another's work.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.answers import DrawnBox
from labelmill.storage.locks import editing
from labelmill.storage.samples import Sample
from labelmill.storage.sources.coco import check_classes, id_text, is_crowd, parse_coco, read_json
from labelmill.storage.sources.sidecars import spelling, whole_number
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.metrics.objects import Objects

FORMAT = 1
_MARK = {"drawn_with": "labelmill", "format": FORMAT}  # not an export's, or the next export could replace the file
_UNFINISHED, _PARTLY_LABELLED = "unfinished", "not_exhaustive_category_ids"
Key = tuple[int, int] | str  # a picture's size and checksum; or its name, in a file of 0.3.0
Content = dict[str, Any]


class Entry(BaseModel):
    """One image of the file."""

    file_name: str
    width: int
    height: int
    # Which picture it is, and where that was.
    file_size: int | None = None
    crc32: int | None = None
    path: str | None = None
    offset: int | None = None
    chosen: bool = False  # for what it would teach, and not at random
    done: bool = False
    boxes: list[DrawnBox] = []
    unlabelled: list[str] = []  # classes that were listed after it was finished

    @property
    def key(self) -> Key:
        return self.file_name if self.file_size is None or self.crc32 is None else (self.file_size, self.crc32)

    @property
    def finished(self) -> bool:
        return self.done and all(box.name for box in self.boxes)

    def example(self, classes: Sequence[ListedClass]) -> LabelledImage:
        """Boxes of classes that are no longer listed are left out."""
        indices = {spelt(one.name): index for spelt in (spelling, str) for index, one in enumerate(classes)}
        kinds = (indices.get(box.name, indices.get(spelling(box.name))) for box in self.boxes)
        objects = Objects.of([(box.box, kind, box.crowd) for box, kind in zip(self.boxes, kinds) if kind is not None])
        corners = (objects.corners / ([self.width, self.height] * 2)).clip(0, 1)
        known = np.array([one.name not in self.unlabelled for one in classes])
        return LabelledImage(
            Sample(self.file_name), self.crc32 or 0, objects._replace(corners=corners), known, self.chosen
        )


class BoxFile:
    def __init__(self, url: str, classes: Sequence[str], start: Sequence[Entry] = ()) -> None:
        """`classes` are categories even without a box. A new file begins with the images of `start`."""
        self.url = url if files.is_remote(url) else os.path.realpath(url)
        self._classes, self._start = classes, start
        self._last: tuple[files.Entry | None, dict[Key, Entry]] | None = None
        with editing(self.url):  # a place that cannot be written to is found before any work
            self.entries()

    def entries(self) -> dict[Key, Entry]:
        found, last = files.describe(self.url), self._last
        if last is None or last[0] != found:
            last = self._last = found, self._entries(self._read())
        return last[1]

    @contextmanager
    def changing(self, key: Key, blank: Entry) -> Iterator[Entry]:
        """The image's entry as the file has it now, or else `blank`. It is saved when the block ends."""
        with editing(self.url):
            content = self._read()
            entry = self._entries(content).get(key, blank)
            yield entry
            self._put(content, key, entry)
            files.write(self.url, json.dumps(content).encode())
            self._last = None

    def _read(self) -> Content:
        if (found := files.describe(self.url)) is None or not (found.size or found.is_folder):
            content: Content = {"info": _MARK, "images": [], "annotations": [], "categories": []}
            self._list(content, self._classes)
            for entry in self._start:
                self._put(content, entry.key, entry)
            return content
        content = read_json(self.url)
        info = content.get("info") if isinstance(content, dict) else None
        if not isinstance(info, dict) or info.get("drawn_with") != _MARK["drawn_with"]:
            raise LabelmillError(f"{self.url} exists and `labelmill annotate` did not write it. Choose another output.")
        if (whole_number(info.get("format")) or 0) > FORMAT:
            raise LabelmillError(f"{self.url} was written by a newer labelmill. Upgrade to go on with it.")
        check_classes(self.url, parse_coco(self.url, content))
        content = {"annotations": [], "categories": []} | content | {"info": info | _MARK}
        added = self._list(content, self._classes)
        for image in content["images"] if added else ():
            image[_PARTLY_LABELLED] = [*image.get(_PARTLY_LABELLED, ()), *added]
        return content

    def _entries(self, content: Content) -> dict[Key, Entry]:
        coco, entries = parse_coco(self.url, content), []
        try:
            for image in coco.images:
                boxes = [
                    {"name": coco.category(one), "box": [x, y, x + width, y + height], "crowd": is_crowd(one)}
                    for one in image.annotations
                    for x, y, width, height in [map(float, one["bbox"])]
                ]
                unlabelled = filter(
                    None, (coco.categories.get(id_text(one)) for one in image.fields.get(_PARTLY_LABELLED, ()))
                )
                entries.append(
                    Entry.model_validate(image.fields | {"done": True, "boxes": boxes, "unlabelled": [*unlabelled]})
                )
            entries += map(Entry.model_validate, content.get(_UNFINISHED, ()))
        except ValidationError, KeyError, TypeError, ValueError:
            raise LabelmillError(
                f"{self.url} is damaged: an image lacks its size, or a box its four numbers."
            ) from None
        return {entry.key: entry for entry in entries}

    def _put(self, content: Content, key: Key, entry: Entry) -> None:
        """Replace the image of this `key`. Whatever another tool has added to the others stays."""
        place = next((n for n, one in enumerate(content["images"]) if Entry(**one).key == key), len(content["images"]))
        before = content["images"][place : place + 1]
        number = before[0]["id"] if before else _next_id(content["images"])
        content[_UNFINISHED] = [one for one in content.get(_UNFINISHED, ()) if Entry(**one).key != key]
        annotations = [one for one in content["annotations"] if id_text(one["image_id"]) != id_text(number)]
        del content["images"][place : place + 1]
        if entry.finished:
            self._list(content, [box.name for box in entry.boxes])
            ids = {one["name"].strip(): one["id"] for one in content["categories"]}
            image = {"id": number} | entry.model_dump(exclude={"done", "boxes", "unlabelled"}, exclude_none=True)
            image |= {_PARTLY_LABELLED: [ids[name] for name in entry.unlabelled]} if entry.unlabelled else {}
            content["images"].insert(place, image)
            for own, drawn in enumerate(entry.boxes, _next_id(annotations)):
                left, top, right, bottom = drawn.box
                bbox = [left, top, round(right - left, 2), round(bottom - top, 2)]
                placed = {"id": own, "image_id": number, "category_id": ids[drawn.name], "bbox": bbox}
                annotations.append(placed | {"area": round(bbox[2] * bbox[3], 2), "iscrowd": int(drawn.crowd)})
        else:
            content[_UNFINISHED].append(entry.model_dump(exclude_none=True))
        used, listed = {id_text(one["category_id"]) for one in annotations}, set(self._classes)
        content["categories"] = [
            one for one in content["categories"] if one["name"] in listed or id_text(one["id"]) in used
        ]
        content["annotations"] = annotations

    @staticmethod
    def _list(content: Content, names: Sequence[str]) -> range:
        """Add those that are not among the categories, and return their ids."""
        known, first = {one["name"].strip() for one in content["categories"]}, _next_id(content["categories"])
        added = [name for name in dict.fromkeys(names) if name not in known]
        content["categories"] += [{"id": number, "name": name} for number, name in enumerate(added, first)]
        return range(first, first + len(added))


def _next_id(items: list[dict[str, Any]]) -> int:
    return 1 + max((whole_number(one.get("id")) or 0 for one in items), default=0)
