"""The boxes that a user has chosen in the box labeller, kept as COCO JSON."""

import json
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.sources.coco import parse_coco, read_json

_MARK = {"drawn_with": "labelmill"}  # not an export's mark, or the next export could replace a user's work
Box = dict[str, Any]  # "name", and "box" as pixel corners


class Annotations:
    """The saved boxes of all images. An existing file is read first, so that work goes on where it stopped."""

    def __init__(self, url: str, classes: list[str]) -> None:
        self._url, self._classes = url, dict.fromkeys(classes)
        self._images: dict[str, tuple[tuple[int, int], list[Box]]] = {}
        if (entry := files.describe(url)) and entry.size:
            if entry.is_folder or json.dumps(_MARK).encode() not in files.read(url, 0, 100):
                raise LabelmillError(f"{url} exists and the box labeller did not write it. Choose another output.")
            coco = parse_coco(url, read_json(url))
            self._classes = dict.fromkeys([*coco.categories.values(), *classes])
            for image in coco.images:
                drawn = ((coco.category(one), one["bbox"]) for one in image.annotations)
                boxes = [{"name": name, "box": [x, y, x + width, y + height]} for name, (x, y, width, height) in drawn]
                self._images[image.file_name] = (image.fields["width"], image.fields["height"]), boxes

    def of(self, name: str) -> list[Box]:
        return self._images[name][1] if name in self._images else []

    def save(self, name: str, size: tuple[int, int], boxes: list[Box]) -> None:
        self._images[name] = size, boxes
        self._classes |= dict.fromkeys(box["name"] for box in boxes)
        ids = {label: number for number, label in enumerate(self._classes, 1)}
        images, annotations = [], list[Box]()
        for number, (file_name, ((width, height), own)) in enumerate(self._images.items(), 1):
            images += [{"id": number, "file_name": file_name, "width": width, "height": height}] if own else []
            for one in own:
                left, top, right, bottom = one["box"]
                bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
                placed = {"id": len(annotations) + 1, "image_id": number, "category_id": ids[one["name"]]}
                annotations.append(placed | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0})
        categories = [{"id": number, "name": label} for label, number in ids.items()]
        content = {"info": _MARK, "images": images, "annotations": annotations, "categories": categories}
        files.write(self._url, json.dumps(content).encode())
