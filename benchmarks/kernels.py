"""maskcut against the dense solver, and refine against pydensecrf, on DINOv2-S features of real photographs.

python -m benchmarks.kernels FOLDER_OF_IMAGES [--images 30]
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.plain import PlainRecipe, dense_crf, dense_maskcut, iou, resize_mask
from labelmill.models.crf import refine
from labelmill.models.maskcut import maskcut


def timed(function, inputs):
    function(*inputs[0])
    start = time.perf_counter()
    results = [function(*arguments) for arguments in inputs]
    return results, (time.perf_counter() - start) / len(inputs)


def compare(name, plain, ours, inputs):
    expected, plain_seconds = timed(plain, inputs)
    found, seconds = timed(ours, inputs)
    pairs = [pair for masks in zip(expected, found) for pair in zip(*masks)]
    overlaps = np.array([iou(a, b) for a, b in pairs if a.any() or b.any()])
    print(
        f"{name}: plain {plain_seconds * 1000:.0f} ms, ours {seconds * 1000:.1f} ms, {plain_seconds / seconds:.1f}x; "
        f"{len(overlaps)} masks of {len(inputs)} images, mean IoU {overlaps.mean():.4f}, "
        f"{(overlaps >= 0.98).mean():.1%} at IoU >= 0.98",
        flush=True,
    )


def fast_maskcut(features, tau, n):
    return maskcut(torch.from_numpy(features)[None], tau, n)[0].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--sides", type=int, nargs="*", default=[32, 48, 60], help="patches along one side")
    arguments = parser.parse_args()
    paths = random.Random(0).sample(sorted(arguments.folder.rglob("*.[jJ][pP]*[gG]")), arguments.images)
    images = [Image.open(path) for path in paths]

    for side in arguments.sides:
        recipe = PlainRecipe(size=14 * side)
        some = images[: max(3, len(images) * 32**3 // side**3)]
        inputs = [(recipe.features(recipe.resize(image))[0], recipe.tau, 3) for image in some]
        compare(f"maskcut {side}x{side}", dense_maskcut, fast_maskcut, inputs)

    recipe, inputs = PlainRecipe(), []
    for pixels in map(recipe.resize, images):
        cuts = fast_maskcut(recipe.features(pixels)[0], recipe.tau, 3)
        inputs.append((pixels, np.stack([resize_mask(cut, (448, 448)) for cut in cuts if cut.any()])))
    compare(
        "refine 448x448",
        lambda pixels, masks: [dense_crf(pixels, mask) for mask in masks],
        lambda pixels, masks: refine(torch.from_numpy(pixels), torch.from_numpy(masks)).numpy(),
        inputs,
    )


if __name__ == "__main__":
    main()
