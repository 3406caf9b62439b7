"""The best mask per image against ECSSD's: the cpu preset's, and the plain recipe's.

python -m benchmarks.masks ECSSD_FOLDER    # it holds images/*.jpg and masks/*.png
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


def main(folder):
    paths = sorted(folder.glob("images/*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        link_into(f"{scratch}/source", paths, folder)
        settings = {"preset": "cpu", "decide": {"threshold": 0}, "scorer": {"model": None}}
        labelmill.relabel_imagenet(f"{scratch}/source", f"{scratch}/out", **settings)
        regions = {row["id"]: row["regions"] for row in labelmill.open_dataset(f"{scratch}/out").annotations()}
    recipe = PlainRecipe()
    methods = {
        "ours": lambda path: [coco.decode(one["mask"]).astype(bool) for one in regions[f"images/{path.name}"]],
        "plain": lambda path: recipe.masks(Image.open(path)),
    }
    for name, masks_of in methods.items():
        best, counts = [], []
        for path in paths:
            truth, masks = np.array(Image.open(folder / f"masks/{path.stem}.png").convert("L")) > 127, masks_of(path)
            best.append(max((iou(mask, truth) for mask in masks), default=0))
            counts.append(len(masks))
        print(f"{name}: mean best IoU {np.mean(best):.3f}; {np.mean(counts):.1f} masks an image, {max(counts)} at most")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
