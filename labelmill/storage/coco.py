"""COCO's JSON: images, with captions or with boxes."""

import json
from dataclasses import dataclass, field
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.storage import files


@dataclass
class CocoImage:
    file_name: str
    fields: dict[str, Any]
    annotations: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Coco:
    images: list[CocoImage]
    categories: dict[str, str]  # names, by id as text
    orphans: int  # annotations of images that the file does not list

    def category(self, annotation: dict[str, Any]) -> str | None:
        return self.categories.get(str(annotation.get("category_id")))


def read_json(url: str) -> Any:
    try:
        return json.loads(files.read(url))
    except OSError as error:
        raise LabelmillError(f"Cannot read {url}: {error.strerror or 'it does not exist'}.") from None
    except ValueError as error:
        raise LabelmillError(f"{url} is not JSON: {error}.") from None


def images_folder(url: str, given: str | None) -> str:
    return files.absolute(given) if given else f"{files.parent(url)}/images"


def _file_name(image: dict[str, Any]) -> str:
    """LVIS has none, but COCO's address of the image ends in its folder and name."""
    lvis = "coco_url" in image and "file_name" not in image
    return "/".join(image["coco_url"].split("/")[-2:]) if lvis else image["file_name"].strip()


def parse_coco(url: str, content: Any) -> Coco:
    """Ids may be numbers or text, and need not be dense."""
    try:
        images = {str(image["id"]): CocoImage(_file_name(image), image) for image in content["images"]}
        if len(images) < len(content["images"]):
            raise LabelmillError(f"{url} gives one id to several images, so their annotations cannot be told apart.")
        names = {str(category["id"]): category["name"].strip() for category in content.get("categories") or ()}
        orphans = 0
        for annotation in content.get("annotations") or ():
            if image := images.get(str(annotation["image_id"])):
                image.annotations.append(annotation)
            else:
                orphans += 1
    except KeyError as error:
        raise LabelmillError(f"{url} is not in COCO's format: the field {error} is missing.") from None
    except (TypeError, AttributeError):
        raise LabelmillError(f"{url} is not in COCO's format: an object with `images` and `annotations`.") from None
    return Coco(list(images.values()), names, orphans)
