"""Choose MaskCut's settings for a backbone, by how many known objects its masks find at IoU 0.5."""

import json
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from PIL import Image
from tqdm import tqdm

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.backbone import Backbone
from labelmill.models.maskcut import maskcut
from labelmill.models.weights import fetch_weights
from labelmill.settings.tools import TuneSettings
from labelmill.storage import files, masks
from labelmill.storage.boxes import iou
from labelmill.storage.examples import Example, frame_of, from_coco, load_image, region_mask
from labelmill.tasks.prediction.predicting import named_images
from labelmill.tasks.stage import placement, square

Known = masks.Rle | list[float]  # an object's mask, or else its box
Scene = tuple[Image.Image, tuple[int, int], list[Known]]  # with the size that those are in


def tune_maskcut(truth: str, root: str | None, settings: TuneSettings) -> list[str]:
    """`truth` is COCO instances, or a folder with a mask picture for each image of `root`. Returns lines of text."""
    search, url = settings.search, files.absolute(truth)
    scenes = _instances(url, root) if url.lower().endswith(".json") else _mask_pictures(url, root)
    backbone = Backbone(str(fetch_weights(settings.features.model).folder()), placement("auto"))
    side = settings.features.size - settings.features.size % backbone.patch_size
    found: dict[tuple[str, float], list[bool]] = {tried: [] for tried in product(search.features, search.taus)}
    for image, frame, objects in tqdm(
        islice(scenes, search.images), "Search", search.images, unit=" images", disable=None
    ):
        features = backbone([square(image, side, Image.Resampling.LANCZOS)])
        for (feature, tau), hits in found.items():
            cuts = [
                masks.encode(cut, frame)
                for cut in maskcut(features[feature], tau, search.n)[0].cpu().numpy()
                if cut.any()
            ]
            hits += [any(_overlap(cut, known) >= 0.5 for cut in cuts) for known in objects]
    if not any(found.values()):
        raise LabelmillError(
            f"{truth} has no object in an image that can be read. Say where the images are with --images."
        )
    ranked = sorted(found, key=lambda tried: -sum(found[tried]))
    chosen, covered = list[tuple[str, float]](), np.zeros(len(found[ranked[0]]), bool)
    for _ in range(min(search.pooled, len(ranked))):
        chosen.append(max((one for one in ranked if one not in chosen), key=lambda one: (covered | found[one]).sum()))
        covered |= found[chosen[-1]]
    cuts_setting = json.dumps([{"feature": feature, "tau": tau, "n": search.n} for feature, tau in chosen])
    return [
        f"Recall of {len(covered):,} objects at IoU 0.5, without the CRF:",
        *(f"  {feature:<7} tau {tau:<5} {np.mean(found[feature, tau]):.3f}" for feature, tau in ranked),
        f"Together, these reach {covered.mean():.3f}:",
        f"  --set 'maskcut.cuts={cuts_setting}'",
    ]


def _overlap(cut: masks.Rle, known: Known) -> float:
    return iou(masks.bounding_box(cut), known) if isinstance(known, list) else masks.iou(cut, known)


def _readable(examples: Iterator[Example]) -> Iterator[tuple[Example, Image.Image]]:
    for example in examples:
        try:
            yield example, load_image(example).picture
        except BadSample as failure:
            files.log.warning("Skipped %s: %s.", example["id"], failure)


def _instances(url: str, root: str | None) -> Iterator[Scene]:
    examples = from_coco(url, root).examples
    for example, image in _readable(one for one in examples if one["regions"]):
        frame = frame_of(example, image.size)
        yield image, frame, [region_mask(one, frame) or one["box"] for one in example["regions"] if not one["crowd"]]


def _mask_pictures(folder: str, root: str | None) -> Iterator[Scene]:
    if root is None:
        raise LabelmillError("With a folder of masks, say where the images are with --images.")

    def by_stem(location: str) -> dict[str, Example]:
        return {one["url"].removeprefix(location).rpartition(".")[0]: one for one in named_images([location])}

    pictures, drawn = by_stem(files.absolute(root)), by_stem(folder)
    for example, image in _readable(one | {"mask": drawn[stem]} for stem, one in pictures.items() if stem in drawn):
        for _, mask in _readable(iter([example["mask"]])):
            grey = np.asarray(mask.convert("L"))
            yield image, image.size, [masks.encode(grey > grey.max() / 2, image.size)]
