"""The best mask per image against ECSSD's: each preset's, and the plain recipe's.

python -m benchmarks.masks ECSSD_FOLDER [cpu gpu plain]    # the folder holds images/*.jpg and masks/*.png
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco

import labelmill
from benchmarks.measure import link_into
from benchmarks.plain import PlainRecipe, iou


def masks_of(method, paths, folder):
    if method == "plain":
        recipe = PlainRecipe()
        return [recipe.masks(Image.open(path)) for path in paths]
    with tempfile.TemporaryDirectory() as scratch:
        link_into(f"{scratch}/source", paths, folder)
        settings = {"preset": method, "decide": {"threshold": 0}, "scorer": {"model": None}}
        labelmill.relabel_imagenet(f"{scratch}/source", f"{scratch}/out", **settings)
        regions = {row["id"]: row["regions"] for row in labelmill.open_dataset(f"{scratch}/out").annotations()}
    return [[coco.decode(one["mask"]).astype(bool) for one in regions[f"images/{path.name}"]] for path in paths]


def best_ious(found, paths, folder):
    truths = (np.array(Image.open(folder / f"masks/{path.stem}.png").convert("L")) > 127 for path in paths)
    return [max((iou(mask, truth) for mask in masks), default=0) for masks, truth in zip(found, truths)]


def main(folder, *methods):
    folder = Path(folder)
    paths = sorted(folder.glob("images/*.jpg"))
    for method in methods or ("cpu", "plain"):
        found = masks_of(method, paths, folder)
        best, counts = best_ious(found, paths, folder), list(map(len, found))
        print(
            f"{method}: mean best IoU {np.mean(best):.3f}; by alternate images {np.mean(best[::2]):.3f} and "
            f"{np.mean(best[1::2]):.3f}; {np.mean(counts):.1f} masks an image, {max(counts)} at most"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
