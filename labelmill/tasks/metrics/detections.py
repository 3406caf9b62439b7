"""COCO AP and LVIS Fixed AP of a detector's records, through faster-coco-eval."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from labelmill.storage import masks
from labelmill.storage.dataset.records import Record
from labelmill.storage.sources.examples import Example, SourceInfo, frame_of, region_mask

_PER_CLASS = 10_000  # Fixed AP (Dave et al., 2021) caps each class over the dataset, and not each image
_LVIS_BOXES, _COCO_BOXES = 1000, 100
_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}


def detection_settings(part: SourceInfo) -> dict[str, Any]:
    """The `decide` section that predictions are made with, to be scored on `part`."""
    return {"threshold": 0.001, "max_boxes": _LVIS_BOXES if part.frequencies else 300}


def score_detections(
    part: SourceInfo,
    names: list[str],
    examples: list[Example],
    records: list[Record],
    unseen: Sequence[str] = (),
    each: bool = False,
) -> dict[str, float]:
    """COCO or LVIS figures; with `each`, also every class's AP50. Classes without a true box are left out."""
    masked = all(any(one["mask"] for row in rows for one in row["regions"]) for rows in (examples, records))
    precision = _precision(part, names, examples, records, "bbox")  # [IoU, recall, class, size]
    groups = {"unseen": set(unseen)} if unseen else {}
    groups |= {"seen": set(names) - set(unseen)} if unseen else {}
    groups |= {word: {n for n in names if part.frequencies.get(n) == key} for key, word in _FREQUENCIES.items()}
    chosen = {"Fixed AP" if part.frequencies else "AP": precision[..., 0], "AP50": precision[0, ..., 0]}
    if masked:
        of_masks = _precision(part, names, examples, records, "segm")[..., 0]
        chosen |= {"mask AP": of_masks, "mask AP50": of_masks[0]}
    for word, members in groups.items():
        some = precision[:, :, [name in members for name in names], 0]
        chosen |= {f"AP {word}": some} | ({f"AP50 {word}": some[0]} if word.endswith("seen") else {})
    chosen["AP75"] = precision[5, ..., 0]
    chosen |= {f"AP {word}": precision[..., size] for size, word in enumerate(("small", "medium", "large"), 1)}
    chosen |= {f"AP50 of {name}": precision[0, :, number, 0] for number, name in enumerate(names) if each}
    return {name: float(values[values >= 0].mean()) for name, values in chosen.items() if (values >= 0).any()}


def _precision(
    part: SourceInfo, names: list[str], examples: list[Example], records: list[Record], kind: str
) -> np.ndarray:
    from faster_coco_eval import COCO, COCOeval_faster

    ids = {name: number for number, name in enumerate(names, 1)}
    images, truths, found = [], [], defaultdict(list)
    for image, (example, record) in enumerate(zip(examples, records), 1):
        size = (record["width"], record["height"])
        frame = frame_of(example, size)
        absent, partial = ([ids[name] for name in example[key] or () if name in ids] for key in ("absent", "partial"))
        lvis = {"neg_category_ids": absent, "not_exhaustive_category_ids": partial}
        images.append({"id": image, "width": frame[0], "height": frame[1], **lvis})
        for region in (one for one in example["regions"] if one["name"] in ids):
            truth = _annotation(image, ids[region["name"]], region["box"], (1, 1))
            truth |= {"area": region["area"], "iscrowd": int(region["crowd"])}
            if kind == "bbox" or (mask := region_mask(region, frame)):
                truths.append(truth if kind == "bbox" else truth | {"segmentation": mask})
        for region in record["regions"]:
            scale = np.divide(frame, size)
            one = _annotation(image, region["index"] + 1, region["box"], scale) | {"score": region["score"]}
            if kind == "segm":
                mask = region["mask"] if frame == size else masks.encode(masks.decode(region["mask"], frame), frame)
                one |= {"segmentation": mask, "area": masks.area(mask)}
            found[region["index"]].append(one)
    cap = _PER_CLASS if part.frequencies else None
    detections = [one for some in found.values() for one in sorted(some, key=lambda one: -one["score"])[:cap]]
    categories = [{"id": ids[name], "name": name, "frequency": part.frequencies.get(name, "f")} for name in names]

    def indexed(annotations: list[dict[str, Any]]) -> Any:
        numbered = [one | {"id": number} for number, one in enumerate(annotations, 1)]
        return COCO({"images": images, "annotations": numbered, "categories": categories})

    evaluation = COCOeval_faster(indexed(truths), indexed(detections), kind, lvis_style=bool(part.frequencies))
    evaluation.params.maxDets = [_LVIS_BOXES if part.frequencies else _COCO_BOXES]
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., 0]


def _annotation(image: int, category: int, box: Sequence[float], scale: Any) -> dict[str, Any]:
    left, top, right, bottom = (float(value * factor) for value, factor in zip(box, (*scale, *scale)))
    width, height = right - left, bottom - top
    bbox = [left, top, width, height]
    return {"image_id": image, "category_id": category, "bbox": bbox, "area": width * height, "iscrowd": 0}
