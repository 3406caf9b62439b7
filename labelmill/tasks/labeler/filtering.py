"""Keep those of a COCO file's masks that a dataset's labeler is sure about."""

import json
from typing import Any

from tqdm import tqdm

from labelmill.errors import BadSample, LabelmillError
from labelmill.storage import files, masks
from labelmill.storage.coco import CocoImage, images_folder, parse_coco, read_json
from labelmill.storage.dataset import Dataset
from labelmill.storage.examples import load_image, place_of, region_mask
from labelmill.storage.exports import MARK
from labelmill.storage.replacing import check_replaceable, replace_file
from labelmill.storage.sources.tables import file_locator
from labelmill.tasks.labeler.classifying import RegionClassifier


def filter_masks(dataset: Dataset, path: str, root: str | None, output: str, threshold: float) -> tuple[int, int]:
    """Each kept mask gains the labeler's class and score. Returns how many were kept, and how many there were."""
    url, output = files.absolute(path), files.absolute(output)
    check_replaceable(output)
    if url == output:
        raise LabelmillError(f"{output} is the input too. Choose another output.")
    content = read_json(url)
    coco, classifier = parse_coco(url, content), RegionClassifier(dataset)
    locate = file_locator(images_folder(url, root))

    def read(image: CocoImage) -> tuple[Any, list[Any]]:
        try:
            picture = load_image(place_of(locate(image.file_name))).picture
            if not all(one.get("segmentation") for one in image.annotations):
                raise BadSample("an object has no segmentation")
            frame = (int(image.fields.get("width") or picture.width), int(image.fields.get("height") or picture.height))
            encoded = (region_mask({"mask": json.dumps(one["segmentation"])}, frame) for one in image.annotations)
            return classifier.prepare(picture), [masks.decode(rle, frame) for rle in encoded if rle]
        except BadSample as failure:
            raise LabelmillError(f"{url}, {image.file_name}: {failure}. Nothing was written.") from None

    kept, annotated = [], [image for image in coco.images if image.annotations]
    for image, (picture, own) in zip(
        tqdm(annotated, "Filter", unit=" images", disable=None), files.ahead(read, annotated, 2)
    ):
        scores, classes = classifier.judge_masks(classifier.cells([picture])[0], own, image.file_name).exp().max(1)
        for annotation, score, index in zip(image.annotations, scores.tolist(), classes.tolist()):
            if score >= threshold:
                kept.append(annotation | {"labeler_class": classifier.names[index], "labeler_score": round(score, 4)})
    info = content.pop("info", None)
    written = {"info": MARK | (info if isinstance(info, dict) else {}) | MARK, **content, "annotations": kept}
    replace_file(output, json.dumps(written).encode())
    return len(kept), len(content.get("annotations") or ())
