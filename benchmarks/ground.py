"""ground-captions against the plain loop: time per further image, and a new threshold.

python -m benchmarks.ground COCO_FOLDER    # it holds captions.json and images/
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import open_clip
import spacy
import torch
import transformers
from PIL import Image

from benchmarks.measure import import_torch_seconds, measure
from labelmill.models.weights import fetch_weights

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


class PlainLoop:
    """One image at a time in float32, with every crop and text encoded afresh: the 8 best boxes above 0.03."""

    def __init__(self):
        self.parser = spacy.load("en_core_web_sm")
        self.processor = transformers.AutoProcessor.from_pretrained("google/owlvit-base-patch32")
        self.detector = transformers.OwlViTForObjectDetection.from_pretrained("google/owlvit-base-patch32").eval()
        scorer = f"local-dir:{fetch_weights('timm/ViT-B-16-SigLIP').folder()}"
        self.scorer, self.preprocess = open_clip.create_model_from_pretrained(scorer)
        self.tokenize = open_clip.get_tokenizer(scorer)

    @torch.no_grad()
    def __call__(self, path, caption):
        image, phrases = Image.open(path).convert("RGB"), [chunk.text for chunk in self.parser(caption).noun_chunks]
        inputs = self.processor(images=image, text=[phrases or [caption]], truncation=True, return_tensors="pt")
        (found,) = self.processor.post_process_grounded_object_detection(
            self.detector(**inputs), 0.03, [image.size[::-1]]
        )
        crops = [image.crop(box) for box in found["boxes"][found["scores"].argsort(descending=True)[:8]].tolist()]
        pictures = self.scorer.encode_image(
            torch.stack([self.preprocess(one) for one in (image, *crops)]), normalize=True
        )
        return pictures @ self.scorer.encode_text(self.tokenize([caption, *phrases]), normalize=True).T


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
    loop = PlainLoop()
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
