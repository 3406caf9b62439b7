"""Human labels to score against: ReaL's lists, or COCO's boxes."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.sources.coco import Coco, CocoImage, check_instances, parse_coco, read_json

_PROMINENT = 0.02  # of the image's area
_IMAGENET_CLASSES = 1000


class ImageTruth(NamedTuple):
    present: set[str]  # a label is right if it is one of these
    prominent: set[str]  # and these are the ones that should be found


class Truth(NamedTuple):
    classes: set[str]  # those of the dataset that the truth speaks of
    of: Callable[[str], ImageTruth | None]  # by sample id
    empty_means_unknown: bool
    everything: Callable[[], Iterable[set[str]]]  # the classes of each image that it knows


def read_truth(path: str, classes: list[str]) -> Truth:
    url = files.absolute(path)
    content = read_json(url)
    return _real(url, content, classes) if isinstance(content, list) else _coco(url, parse_coco(url, content), classes)


def validation_number(sample_id: str) -> int:
    """The number in the name of one of ImageNet's validation images; 0 for any other."""
    number = re.search(r"val_(\d{8})\b", sample_id.replace("_n", ".n"))
    return int(number.group(1)) if number else 0


def check_index_lists(url: str, lists: list[Any], classes: int) -> None:
    if not all(isinstance(entry, list) and all(type(i) is int and 0 <= i < classes for i in entry) for entry in lists):
        raise LabelmillError(f"{url} is neither COCO instances nor ReaL's lists of indices from 0 to {classes - 1}.")


def _real(url: str, lists: list[Any], classes: list[str]) -> Truth:
    check_index_lists(url, lists, _IMAGENET_CLASSES)
    if len(classes) != _IMAGENET_CLASSES:
        raise LabelmillError(f"{url} holds ImageNet's class indices, but the dataset has {len(classes)} other classes.")

    def of(sample_id: str) -> ImageTruth | None:
        if not 0 < (number := validation_number(sample_id)) <= len(lists):
            return None
        names = {classes[index] for index in lists[number - 1]}
        return ImageTruth(names, names)

    return Truth(set(classes), of, True, lambda: ({classes[index] for index in entry} for entry in lists))


def image_finder(coco: Coco) -> Callable[[str], CocoImage | None]:
    """Match a sample's id to a COCO image by its longest known ending, or else by a file name that only one has."""
    by_path = {posixpath.normpath(image.file_name.replace("\\", "/")): image for image in coco.images}
    names = Counter(path.rpartition("/")[2] for path in by_path)
    by_path = {name: image for path, image in by_path.items() if names[name := path.rpartition("/")[2]] == 1} | by_path

    def find(sample_id: str) -> CocoImage | None:
        parts = posixpath.normpath(sample_id).split("/")
        return next(filter(None, (by_path.get("/".join(parts[start:])) for start in range(len(parts)))), None)

    return find


def _coco(url: str, coco: Coco, classes: list[str]) -> Truth:
    check_instances(url, coco)
    ours = {_plain(name): name for name in classes}
    find = image_finder(coco)

    def of(sample_id: str) -> ImageTruth | None:
        image = find(sample_id)
        if image is None:
            return None
        areas: dict[str, float] = {}
        try:
            for annotation in image.annotations:
                if name := ours.get(_plain(coco.category(annotation) or "")):
                    _, _, width, height = map(float, annotation["bbox"])
                    areas[name] = areas.get(name, 0) + width * height
            least = _PROMINENT * float(image.fields["width"]) * float(image.fields["height"])
        except KeyError, TypeError, ValueError:
            raise LabelmillError(f"{url}: {image.file_name} needs a width, a height, and a bbox per object.") from None
        return ImageTruth(set(areas), {name for name, area in areas.items() if area >= least})

    def everything() -> Iterable[set[str]]:
        return (known.present for image in coco.images if (known := of(image.file_name.replace("\\", "/"))))

    shared = {ours[name] for name in map(_plain, coco.categories.values()) if name in ours}
    if not shared:
        raise LabelmillError(f"{url} names none of the dataset's classes, such as {classes[0]!r}.")
    return Truth(shared, of, False, everything)


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ")


def unmatched(truth: str, dataset: str) -> LabelmillError:
    return LabelmillError(f"{truth} knows none of the images of {dataset}. They are matched by file name.")
