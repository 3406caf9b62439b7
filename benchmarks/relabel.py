"""The whole relabel-imagenet command against the plain recipe: time per further image, memory, and a new threshold.

python -m benchmarks.relabel CLASS_FOLDERS
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.measure import import_torch_seconds, link_into, measure
from benchmarks.plain import PlainRecipe

SMALL, LARGE, PLAIN = 64, 400, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", nargs="+", default=[])
    arguments = parser.parse_args()
    paths = random.Random(0).sample(sorted(arguments.folder.glob("*/*")), LARGE)
    torch_seconds = import_torch_seconds()

    with tempfile.TemporaryDirectory() as scratch:

        def relabel(count, *settings):
            source, output = f"{scratch}/source{count}", f"{scratch}/out{count}"
            if not Path(source).exists():
                link_into(source, paths[:count], arguments.folder)
            changed = [word for setting in (*arguments.set, *settings) for word in ("--set", setting)]
            return measure("-m", "labelmill", "relabel-imagenet", "--source", source, "--output", output, *changed)

        relabel(1)  # downloads, compiles and embeds the class names, if this machine has not yet
        runs = {count: relabel(count) for count in (SMALL, LARGE)}
        again = relabel(LARGE, "decide.threshold=0.3")

    recipe = PlainRecipe()
    recipe.masks(Image.open(paths[-1]))
    started = time.perf_counter()
    for path in paths[:PLAIN]:
        recipe.classify(Image.open(path), recipe.masks(Image.open(path)))
    plain = (time.perf_counter() - started) / PLAIN

    further = (runs[LARGE].seconds - runs[SMALL].seconds) / (LARGE - SMALL)
    print(f"import torch: {torch_seconds:.2f} s")
    for count, run in runs.items():
        print(f"{count} images: {run.seconds:.1f} s, {run.all_gb:.2f} GB in all processes")
    print(f"per further image: plain {plain:.2f} s, ours {further:.3f} s, {plain / further:.1f}x")
    print(f"another threshold: {again.seconds:.1f} s, {again.seconds / torch_seconds:.1f} times import torch")


if __name__ == "__main__":
    main()
