"""Folders with `classes.txt`, `images` and `instances.json`, and the models' encodings of them, kept on disk."""

import json
import random
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from labelmill.models.ground.grounder import Proposals
from labelmill.models.ground.owl import OwlProposer
from labelmill.models.objects.encoder import Encoder, Encoding
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights
from labelmill.storage import images
from labelmill.tasks.metrics.objects import Objects

MODELS = ["google/owlvit-base-patch32", "timm/ViT-B-16-SigLIP", "facebook/dinov2-small"]
# Classes to ask for in vain. A domain that lists one of them is not asked for it twice.
ABSENT = """giraffe, piano, zebra, violin, wheelchair, windmill, fox, toaster, tractor, lighthouse, pineapple, \
helicopter, crocodile, accordion, microscope, penguin, forklift, saxophone, cactus, elephant, pizza, starfish, \
padlock, mushroom, rocket, lobster, pothole, solar panel, screw, butterfly"""


@cache
def scorer():
    return Scorer(fetch_weights(MODELS[1]), choose_placement("auto"))


@cache
def _encoder(tiles):
    detector, backbone = (str(fetch_weights(name).folder()) for name in MODELS[::2])
    placement = choose_placement("auto")
    return Encoder(OwlProposer(detector, placement), Backbone(backbone, placement, int8=True), scorer(), tiles)


class Domain:
    def __init__(self, folder, scratch, count):
        self.folder, self.name, self.scratch = Path(folder), Path(folder).name, Path(scratch, Path(folder).name)
        self.classes = (self.folder / "classes.txt").read_text().splitlines()
        self.absent = [word for word in ABSENT.split(", ") if word not in self.classes]
        self._content = json.loads((self.folder / "instances.json").read_text())
        every = sorted(image["file_name"] for image in self._content["images"])
        random.Random(0).shuffle(every)
        self.images = every[-count:]
        self.pixels = np.median([max(image["width"], image["height"]) for image in self._content["images"]])

    @cached_property
    def truth(self):
        """Each image's objects, with corners as fractions."""
        kinds = {one["id"]: self.classes.index(one["name"]) for one in self._content["categories"]}
        entries = {image["id"]: image for image in self._content["images"]}
        found = defaultdict(list)
        for one in self._content["annotations"]:
            image, (left, top, width, height) = entries[one["image_id"]], one["bbox"]
            corners = np.divide([left, top, left + width, top + height], [image["width"], image["height"]] * 2)
            found[image["file_name"]].append((corners, kinds[one["category_id"]], bool(one.get("iscrowd"))))
        return {name: Objects.of(found[name]) for name in self.images}

    def encoding(self, image, tiles, words):
        """`words` are among the classes and the absent ones."""
        path, every = self.scratch / f"{image}-{tiles}.pt", self.classes + self.absent
        if not path.exists():
            encoder = _encoder(tiles)
            picture = images.decode_for((self.folder / "images" / image).read_bytes(), encoder.side).picture
            [((corners, *rest), *maps)] = encoder([encoder.views(picture)], every)
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save([corners, *(part.half() for part in (*rest, *maps))], partial := path.with_suffix(".partial"))
            partial.rename(path)
        corners, logits, tokens, patches, scorer_tokens = torch.load(path)
        proposals = Proposals(corners, logits[:, list(map(every.index, words))].float(), tokens.float())
        return Encoding(proposals, patches.float(), scorer_tokens.to(choose_placement("auto").dtype))
