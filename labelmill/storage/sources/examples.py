"""Labelled images for training and scoring, as one table: where each image lies, and what is known of it."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from labelmill.errors import BadSample, LabelmillError
from labelmill.storage import files, images, masks
from labelmill.storage.boxes import area
from labelmill.storage.dataset.index import Lineage
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.samples import Sample, fetch
from labelmill.storage.sources.coco import Coco, CocoImage, id_text, images_folder, is_crowd, parse_coco, read_json
from labelmill.storage.sources.sidecars import as_captions, as_label, whole_number
from labelmill.storage.sources.tables import file_locator

_TEXTS = pa.list_(pa.string())
_REGION = [("name", pa.string()), ("box", pa.list_(pa.float32(), 4)), ("area", pa.float32()), ("crowd", pa.bool_())]
EXAMPLE_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("url", pa.string()),
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("stamp", pa.string()),
        ("width", pa.int32()),  # of the frame that the boxes are in; null if that is the image's own
        ("height", pa.int32()),
        ("captions", _TEXTS),
        ("labels", pa.list_(pa.struct([("name", pa.string()), ("score", pa.float32()), ("source", pa.string())]))),
        ("regions", pa.list_(pa.struct([*_REGION, ("mask", pa.string())]))),  # a mask is COCO's `segmentation`, as JSON
        ("caption_tags", pa.list_(pa.list_(pa.int32()))),  # per caption, into its part's classes
        ("absent", _TEXTS),  # LVIS knows only these classes to be absent,
        ("partial", _TEXTS),  # and has not every box of these
        ("part", pa.int32()),
    ]
)
Example = dict[str, Any]


@dataclass
class SourceInfo:
    """One source of examples."""

    source: str
    classes: list[str]
    phrases: bool = False  # an image's boxes are those of its caption, so no class is known to be absent
    exact: bool = True
    synonyms: dict[str, list[str]] = field(default_factory=dict)  # words for the classes whose names are not prompts
    frequencies: dict[str, str] = field(default_factory=dict)  # LVIS's "r", "c" or "f"
    version: dict[str, object] | None = None  # which state of a labelmill dataset it is
    label_threshold: float = 0.5  # the score from which a label counts
    skipped_boxes: int = 0
    chosen: list[str] = field(default_factory=list)  # the images that the annotation page did not draw at random


class LabelledSource(NamedTuple):
    part: SourceInfo
    examples: Iterator[Example]  # one with a "problem" is a reject


def place_of(sample: Sample) -> Example:
    problem = sample.problem or ("the file does not exist" if sample.size < 0 else None)
    return {name: getattr(sample, name) for name in ("id", "url", "offset", "size", "stamp")} | {"problem": problem}


def sample_of(example: Example) -> Sample:
    return Sample(example["id"], example["url"], example["size"], offset=example["offset"])


def frame_of(example: Example, size: tuple[int, int]) -> tuple[int, int]:
    """The width and height that its boxes are in, given its image's."""
    return example.get("width") or size[0], example.get("height") or size[1]


def load_image(example: Example, side: int = 0) -> images.Decoded:
    if example.get("problem"):
        raise BadSample(example["problem"])
    image = images.decode_for(fetch(sample_of(example)), side)
    (width, height), (across, down) = frame_of(example, image.size), image.size
    if example.get("regions") and abs(width * down - height * across) > 0.05 * width * down:
        raise BadSample("its upright picture has another shape than its annotations say, so its boxes would be wrong")
    return image


def region_mask(region: dict[str, Any], size: tuple[int, int]) -> masks.Rle | None:
    try:
        return masks.from_coco(json.loads(region["mask"]), size) if region["mask"] else None
    except Exception:  # pycocotools raises a bare one
        raise BadSample("its segmentation is neither polygons nor run lengths") from None


def from_dataset(location: str, follows_captions: Callable[[Lineage], bool] = lambda _: False) -> LabelledSource:
    dataset = Dataset(location)
    index = dataset.index
    content = files.fingerprint([part["sha256"] for part in index["annotations"]])
    version = {"version": index["version"], "published": index["published"], "samples": len(dataset), "digest": content}

    def examples() -> Iterator[Example]:
        rows = dataset.annotations(["id", "width", "height", "captions", "labels", "regions", "caption_tags"])
        for shard, tar in enumerate(index["annotations"]):
            url = dataset.tar_url(shard)
            for (offset, size, _, _), row in zip(dataset.places(shard).tolist(), rows):
                regions = [
                    one | {"area": area(one["box"])} for one in row["regions"] if one["score"] >= index["likely"]
                ]
                regions = [one | {"crowd": False, "mask": one["mask"] and json.dumps(one["mask"])} for one in regions]
                yield row | {"url": url, "offset": offset, "size": size, "stamp": tar["sha256"][:8], "regions": regions}

    info = SourceInfo(location, dataset.classes, exact=False, version=version, label_threshold=index["likely"])
    return LabelledSource(replace(info, phrases=follows_captions(index["lineage"])), examples())


def from_coco(url: str, root: str | None, elsewhere: Callable[[str], Sample] | None = None) -> LabelledSource:
    """COCO or LVIS instances, or GoldG, whose boxes are named by spans of a caption."""
    coco, locate = parse_coco(url, content := read_json(url)), file_locator(images_folder(url, root))
    coco.categories = {number: as_label(name) or "" for number, name in coco.categories.items()}
    phrases = any("tokens_positive" in one or "tokens" in one for image in coco.images for one in image.annotations)
    info = content["info"] if isinstance(content.get("info"), dict) else {}
    ours = info.get("exported_by") == "labelmill"
    classes = [] if phrases else list(dict.fromkeys(filter(None, coco.categories.values())))
    part = SourceInfo(url, classes, phrases, exact=not ours)
    part.skipped_boxes = coco.orphans
    part.chosen = [image.file_name for image in coco.images if image.fields.get("chosen") is True]
    for category in content.get("categories") or ():
        name = coco.categories[id_text(category["id"])]
        part.synonyms |= {name: [one.replace("_", " ") for one in words]} if (words := category.get("synonyms")) else {}
        part.frequencies |= {name: category["frequency"]} if "frequency" in category else {}

    def example(image: CocoImage) -> Example:
        try:
            boxed = [_region(coco, image, one) for one in image.annotations if "caption" not in one or "bbox" in one]
            sides = {side: round(float(image.fields.get(side) or 0)) or None for side in ("width", "height")}
        except KeyError, TypeError, ValueError, OverflowError:
            cause = "its size is not in numbers, or an object lacks a bbox of four numbers or a known class"
            raise LabelmillError(f"{url}, {image.file_name}: {cause}.") from None
        regions = [region for region in boxed if 0 < area(region["box"]) < math.inf]
        part.skipped_boxes += len(boxed) - len(regions)
        names = dict.fromkeys(region["name"] for region in sorted(regions, key=lambda region: -region["area"]))
        federated = {
            column: list(filter(None, map(coco.categories.get, map(id_text, image.fields[key]))))
            for column, key in (("absent", "neg_category_ids"), ("partial", "not_exhaustive_category_ids"))
            if key in image.fields
        }
        known = {
            "captions": as_captions([image.fields.get("caption"), *(one.get("caption") for one in image.annotations)]),
            "labels": [{"name": name, "score": 1.0, "source": "original"} for name in names],
            "regions": regions,
        }
        return place_of(picture(image)) | sides | federated | known

    def picture(image: CocoImage) -> Sample:
        places = (find(image.file_name) for find in (locate, elsewhere) if find)
        if "drawn_with" in info and "crc32" in image.fields:
            return _very_picture(image, places)
        first = next(places)
        return next(places, first) if first.size < 0 else first

    return LabelledSource(part, map(example, coco.images))


def _very_picture(image: CocoImage, places: Iterator[Sample]) -> Sample:
    """The annotation page notes which picture it showed, and where. Another of the same name will not do."""
    size, checksum, offset = (whole_number(image.fields.get(name)) for name in ("file_size", "crc32", "offset"))
    noted = Sample(image.file_name, str(image.fields.get("path")), size or 0, str(checksum), offset=offset)
    for sample in chain(places, [noted]):
        with suppress(BadSample, files.StoreUnavailable):
            if sample.size == size and fetch(sample, checksum):
                return sample
    return noted._replace(problem=f"the picture that was labelled is no longer at {noted.url}, nor found by its name")


def _region(coco: Coco, image: CocoImage, annotation: dict[str, Any]) -> dict[str, Any]:
    left, top, width, height = map(float, annotation["bbox"])
    if isinstance(annotation.get("tokens"), str):
        name = annotation["tokens"]
    elif "tokens_positive" in annotation:
        name = " ".join(image.fields["caption"][start:end] for start, end in sorted(annotation["tokens_positive"]))
    else:
        name = coco.categories[id_text(annotation["category_id"])]
    return {
        "name": name,
        "box": [left, top, left + width, top + height] if name.strip() else [0, 0, 0, 0],
        "area": float(annotation.get("area") or width * height),
        "crowd": is_crowd(annotation),
        "mask": json.dumps(annotation["segmentation"]) if annotation.get("segmentation") else None,
    }
