"""Keep those of a COCO file's masks that a dataset's labeler is sure about."""

import json
from typing import Any

from tqdm import tqdm

from labelmill.errors import BadSample, LabelmillError
from labelmill.storage import files, masks
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.exports.formats import MARK
from labelmill.storage.exports.replacing import check_replaceable, replace_file
from labelmill.storage.sources.coco import CocoImage, images_folder, parse_coco, read_json
from labelmill.storage.sources.examples import load_image, place_of, region_mask
from labelmill.storage.sources.tables import file_locator
from labelmill.tasks.relabel.tools.region_classifier import RegionClassifier


def filter_masks(dataset: Dataset, path: str, root: str | None, output: str, threshold: float) -> tuple[int, int]:
    """Write the masks that reach `threshold`, with their classes. Returns how many were kept, of how many."""
    url, output = files.absolute(path), files.absolute(output)
    check_replaceable(output)
    if url == output:
        raise LabelmillError(f"{output} is the input too. Choose another output.")
    content = read_json(url)
    coco, classifier = parse_coco(url, content), RegionClassifier(dataset)
    locate = file_locator(images_folder(url, root))

    def read(image: CocoImage) -> tuple[Any, list[Any]]:
        try:
            picture, size = load_image(place_of(locate(image.file_name)), classifier.side)
            if not all(one.get("segmentation") for one in image.annotations):
                raise BadSample("an object has no segmentation")
            frame = (int(image.fields.get("width") or size[0]), int(image.fields.get("height") or size[1]))
            encoded = (region_mask({"mask": json.dumps(one["segmentation"])}, frame) for one in image.annotations)
            return classifier.prepare(picture), [masks.decode(rle, frame) for rle in encoded if rle]
        except BadSample as failure:
            raise LabelmillError(f"{url}, {image.file_name}: {failure}. Nothing was written.") from None

    kept, annotated = [], [image for image in coco.images if image.annotations]
    progress = tqdm(annotated, "Filter", unit=" images", disable=None)
    for image, (picture, own) in zip(progress, files.prefetch_map(read, annotated, 2)):
        scores, classes = classifier.judge_masks(classifier.cells([picture])[0], own, image.file_name).exp().max(1)
        for annotation, score, index in zip(image.annotations, scores.tolist(), classes.tolist()):
            if score >= threshold:
                kept.append(annotation | {"labeler_class": classifier.names[index], "labeler_score": round(score, 4)})
    info = content.pop("info", None)
    written = {"info": MARK | (info if isinstance(info, dict) else {}) | MARK, **content, "annotations": kept}
    replace_file(output, json.dumps(written).encode())
    return len(kept), len(content.get("annotations") or ())
