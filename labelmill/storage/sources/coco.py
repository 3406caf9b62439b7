"""COCO's JSON: images, with captions or with boxes."""

import json
import re
from collections.abc import Iterator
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
        return self.categories.get(id_text(annotation.get("category_id")))

    def classless(self) -> Iterator[tuple[CocoImage, dict[str, Any]]]:
        """The objects whose class the file does not list."""
        pairs = ((image, one) for image in self.images for one in image.annotations)
        return ((image, one) for image, one in pairs if "caption" not in one and self.category(one) is None)


def id_text(value: object) -> str:
    """One spelling for an id that may be a number or text, and that pandas may have written as 1.0."""
    return str(value) if type(value) is int else re.sub(r"^(-?\d+)\.0*$", r"\1", str(value).strip())


def read_json(url: str) -> Any:
    try:
        return json.loads(files.read(url))
    except OSError as error:
        raise LabelmillError(f"Cannot read {url}: {error.strerror or 'it does not exist'}.") from None
    except ValueError as error:
        raise LabelmillError(f"{url} is not JSON: {error}.") from None


def is_crowd(annotation: dict[str, Any]) -> bool:
    return id_text(annotation.get("iscrowd")).lower() in ("1", "true")


def images_folder(url: str, given: str | None) -> str:
    return files.absolute(given) if given else f"{files.parent(url)}/images"


def _file_name(image: dict[str, Any]) -> str:
    """An image's file name. LVIS has none, but its `coco_url` ends in one."""
    lvis = "coco_url" in image and "file_name" not in image
    return "/".join(image["coco_url"].split("/")[-2:]) if lvis else image["file_name"].strip()


def parse_coco(url: str, content: Any) -> Coco:
    """Group a COCO file's annotations by image. Ids may be numbers or text, and need not be dense."""
    try:
        images = {id_text(image["id"]): CocoImage(_file_name(image), image) for image in content["images"]}
        if len(images) < len(content["images"]):
            raise LabelmillError(f"{url} gives one id to several images, so their annotations cannot be told apart.")
        names = {id_text(category["id"]): category["name"].strip() for category in content.get("categories") or ()}
        orphans = 0
        for annotation in content.get("annotations") or ():
            if image := images.get(id_text(annotation["image_id"])):
                image.annotations.append(annotation)
            else:
                orphans += 1
    except KeyError as error:
        raise LabelmillError(f"{url} is not in COCO's format: the field {error} is missing.") from None
    except TypeError, AttributeError:
        raise LabelmillError(f"{url} is not in COCO's format: an object with `images` and `annotations`.") from None
    if orphans and not any(image.annotations for image in images.values()):
        first = content["annotations"][0]["image_id"]
        raise LabelmillError(f"{url}: no annotation's image_id, such as {first!r}, is the id of an image.")
    return Coco(list(images.values()), names, orphans)


def check_instances(url: str, coco: Coco) -> None:
    """Raise unless it can serve as a truth: an object without a class would count against a right label."""
    if not coco.categories:
        raise LabelmillError(f"{url} has no categories. The truth must be COCO instances, not captions.")
    if not any(image.annotations for image in coco.images):
        raise LabelmillError(f"{url} has no annotations to score against.")
    check_classes(url, coco)


def check_classes(url: str, coco: Coco) -> None:
    if first := next(coco.classless(), None):
        image, annotation = first
        fault = f"the category_id {annotation.get('category_id')!r}, which is not among the categories"
        raise LabelmillError(f"{url}: an object of {image.file_name} has {fault}.")
