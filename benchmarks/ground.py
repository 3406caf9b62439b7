"""ground-captions against the plain loop: time per further image, and a new threshold.

python -m benchmarks.ground COCO_FOLDER    # it holds captions.json and images/
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import spacy
from PIL import Image

from benchmarks.measure import import_torch_seconds, measure
from benchmarks.plain import PlainGrounding
from labelmill.models.shared.weights import fetch_weights

SMALL, LARGE, PLAIN = 64, 256, 16


def first_captions(folder):
    coco, first = json.loads((folder / "captions.json").read_text()), {}
    for annotation in coco["annotations"]:
        first.setdefault(annotation["image_id"], annotation["caption"].strip())
    return {(folder / "images" / image["file_name"]).absolute(): first[image["id"]] for image in coco["images"]}


def write_table(path, captions):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("path", "caption"), *captions])
    return path


def main(folder):
    captions = list(first_captions(folder).items())[::-1]
    with tempfile.TemporaryDirectory() as scratch:

        def ground(count, *options):
            source = write_table(f"{scratch}/{count}.csv", captions[:count])
            return measure(
                "-m", "labelmill", "ground-captions", "--source", source, "--output", f"{scratch}/{count}", *options
            )

        ground(4)  # downloads, and embeds the phrase bank, if this machine has not yet
        small, large, again = ground(SMALL), ground(LARGE), ground(LARGE, "--set", "decide.threshold=0.5")
    parser = spacy.load("en_core_web_sm")
    models = PlainGrounding("google/owlvit-base-patch32", fetch_weights("timm/ViT-B-16-SigLIP").folder())

    def loop(path, caption):
        return models(Image.open(path).convert("RGB"), caption, [chunk.text for chunk in parser(caption).noun_chunks])

    loop(*captions[-1])
    started = time.perf_counter()
    for pair in captions[:PLAIN]:
        loop(*pair)
    plain, further = (time.perf_counter() - started) / PLAIN, (large.seconds - small.seconds) / (LARGE - SMALL)
    print(f"{LARGE} images: {large.seconds:.1f} s, {large.all_gb:.2f} GB in all processes")
    print(f"per further image: plain {plain:.2f} s, ours {further:.3f} s, {plain / further:.1f}x")
    print(f"another threshold: {again.seconds:.1f} s, {again.seconds / import_torch_seconds():.1f} times import torch")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
