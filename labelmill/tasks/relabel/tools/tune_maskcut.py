"""Choose MaskCut's settings for a backbone, by how many known objects its masks find at IoU 0.5."""

import json
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from PIL import Image
from tqdm import tqdm

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.maskcut import maskcut
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.weights import fetch_weights
from labelmill.settings.tools import TuneSettings
from labelmill.storage import files, masks
from labelmill.storage.boxes import iou
from labelmill.storage.images import Decoded, square
from labelmill.storage.sources.examples import Example, frame_of, from_coco, load_image, region_mask
from labelmill.tasks.pipeline.stage import placement
from labelmill.tasks.predict.command import named_images

Known = masks.Rle | list[float]  # an object's mask, or else its box
Scene = tuple[Image.Image, tuple[int, int], list[Known]]  # with the size that those are in


def tune_maskcut(truth: str, root: str | None, settings: TuneSettings) -> list[str]:
    """Try each feature and tau, and report. `truth` is COCO instances, or a folder of mask pictures."""
    search, url = settings.search, files.absolute(truth)
    scenes = (_instances if url.lower().endswith(".json") else _mask_pictures)(url, root, settings.features.size)
    backbone = Backbone(str(fetch_weights(settings.features.model).folder()), placement("auto"))
    side = settings.features.size - settings.features.size % backbone.patch_size
    found: dict[tuple[str, float], list[bool]] = {tried: [] for tried in product(search.features, search.taus)}
    progress = tqdm(islice(scenes, search.images), "Search", search.images, unit=" images", disable=None)
    for image, frame, objects in progress:
        features = backbone([square(image, side, Image.Resampling.LANCZOS)])
        for (feature, tau), hits in found.items():
            grids = maskcut(features[feature], tau, search.n)[0].cpu().numpy()
            cuts = [masks.encode(cut, frame) for cut in grids if cut.any()]
            hits += [any(_overlap(cut, known) >= 0.5 for cut in cuts) for known in objects]
    if not any(found.values()):
        raise LabelmillError(f"{truth} has no object in an image that can be read. Name their folder with --images.")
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


def _readable(examples: Iterator[Example], side: int) -> Iterator[tuple[Example, Decoded]]:
    for example in examples:
        try:
            yield example, load_image(example, side)
        except BadSample as failure:
            files.log.warning("Skipped %s: %s.", example["id"], failure)


def _instances(url: str, root: str | None, side: int) -> Iterator[Scene]:
    examples = from_coco(url, root).examples
    for example, image in _readable((one for one in examples if one["regions"]), side):
        frame = frame_of(example, image.size)
        objects = [region_mask(one, frame) or one["box"] for one in example["regions"] if not one["crowd"]]
        yield (image.picture, frame, objects)


def _mask_pictures(folder: str, root: str | None, side: int) -> Iterator[Scene]:
    if root is None:
        raise LabelmillError("With a folder of masks, say where the images are with --images.")

    def by_stem(location: str) -> dict[str, Example]:
        return {one["url"].removeprefix(location).rpartition(".")[0]: one for one in named_images([location])}

    pictures, drawn = by_stem(files.absolute(root)), by_stem(folder)
    paired = (one | {"mask": drawn[stem]} for stem, one in pictures.items() if stem in drawn)
    for example, image in _readable(paired, side):
        for _, mask in _readable(iter([example["mask"]]), side):
            grey = np.asarray(mask.picture.convert("L"))
            yield image.picture, image.size, [masks.encode(grey > grey.max() / 2, image.size)]
