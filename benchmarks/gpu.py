"""The models on one machine's GPUs, at the papers' sizes and with random weights, beside the plain recipes.

python -m benchmarks.gpu [relabel] [ground] [detect] [train] [--tiny]

It needs `labelmill.models` and its libraries, and no network. pydensecrf2 and Ultralytics are used where they are
installed. `--tiny` checks the benchmark itself, on any device.
"""

import argparse
import os
import socket
import tempfile
from importlib.util import find_spec
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks import plain, random_models
from benchmarks.timing import race
from labelmill.models.ground.box_embedding import Boxed, embed_boxes
from labelmill.models.ground.box_scorer import BoxScorer
from labelmill.models.ground.grounder import shortlist
from labelmill.models.ground.load import load_grounder
from labelmill.models.maskcut import maskcut
from labelmill.models.relabel.cuts import CutRecipe, Pass, passes_of
from labelmill.models.relabel.proposals import Proposer, pixel_masks
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import choose_placement, stacked
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights
from labelmill.models.train.learner import Learner, Optimisation
from labelmill.models.yolo_world.detector import Selection, detect, fit_within
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.network import YoloArchitecture, YoloWorld

# Family, size, patches along a side, feature, cuts, CRF. The last pass only gives the labeler's features.
PAPER = [
    ("dinov3", "B", 48, "values", 4, False),
    ("registers", "g", 48, "values", 3, True),
    ("registers", "L", 32, "values", 3, True),
    ("dino", "B", 60, "keys", 3, True),
    ("dinov3", "L", 32, "tokens", 0, False),
]
PHRASES, BOXES = ["cat", "red cup", "woman"], 8


def compare(title, images, runners, rounds=3):
    """`images` is how many each runner takes. The first runner is the baseline."""
    seconds = {name: taken / count for (name, taken), count in zip(race(runners, rounds).items(), images)}
    baseline = next(iter(seconds.values()))
    for name, taken in seconds.items():
        print(f"{title}, {name}: {taken * 1000:.2f} ms per image, {baseline / taken:.1f}x", flush=True)


def relabel(scratch, photos, tiny):
    placement, backbones, cuts, recipes, pictures = choose_placement("auto"), {}, [], [], {}
    for family, size, patches, feature, count, crf in PAPER:
        folder = random_models.backbone(f"{scratch}/{family}-{size}", family, "tiny" if tiny else size)
        backbone = backbones[weights := fetch_weights(folder)] = Backbone(folder, placement)
        source = Pass(weights, backbone.patch_size * (patches // 4 if tiny else patches))
        pictures[source.size] = [np.array(one.resize((source.size,) * 2, Image.Resampling.LANCZOS)) for one in photos]
        # The paper's tau would link all patches of a random model, or none. This one links a quarter of the pairs.
        unit = F.normalize(backbone(pictures[source.size][:1])[feature].flatten(0, 2).float())
        tau = (unit @ unit.T).flatten()[::7].quantile(0.75).item()
        cuts += [CutRecipe(source, feature, tau, count, crf)] * bool(count)
        recipes.append(plain.PlainRecipe(source.size, tau, folder, placement.device, feature, count, crf))
    proposer, with_crf = Proposer(backbones, cuts, source, 2), bool(find_spec("pydensecrf"))

    def run_backbones():
        return {one: backbones[one.weights](pictures[one.size]) for one in passes_of(cuts, source)}

    def cut_and_refine(features=run_backbones()):  # noqa: B008
        for cut in cuts:
            found = maskcut(features[cut.source][cut.feature], cut.tau, cut.n)
            pixel_masks(stacked(pictures[cut.source.size], placement.device), found, [cut.crf] * cut.n)

    def plainly():
        for recipe in recipes[:-1]:
            recipe.crf &= with_crf
            recipes[-1].classify(photos[0], recipe.masks(photos[0]))

    runners = {"plain" if with_crf else "plain, without its CRF": plainly}
    runners["ours"] = lambda: proposer(pictures, list(range(len(photos))))
    runners |= {"of which the backbones": run_backbones, "and the cuts with the CRF": cut_and_refine}
    compare("Relabelling", [1, *[len(photos)] * 3], runners, rounds=1)


def ground(scratch, photos, tiny):
    """Random confidences mean nothing, so both sides crop each image's best few boxes."""
    placement, folder = choose_placement("auto"), random_models.grounder(f"{scratch}/dino", "grounding-dino", tiny)
    clip, caption = fetch_weights(random_models.clip(f"{scratch}/clip", tiny)), " and ".join(PHRASES)
    grounder, scorer = load_grounder(folder, "grounding-dino", placement), Scorer(clip, placement)
    loop, texts = plain.PlainGrounding(folder, clip.folder(), placement.device, BOXES, 0), BoxScorer(scorer)
    resized, phrases = list(map(grounder.resize, photos)), [PHRASES] * len(photos)
    pictures = [(np.array(one.resize((scorer.size,) * 2)), np.array(one)) for one in photos]
    floor = grounder(resized[:1], phrases[:1], 0).confidences.topk(3 * BOXES).values[-1].item()

    def ours():
        found = shortlist(grounder(resized, phrases, floor), [one.size for one in photos], 0.7, BOXES)
        corners = [F.pad(own.corners, (0, 0, 0, BOXES), value=0.5)[:BOXES].numpy() for own in found]
        embedded = embed_boxes(scorer, [Boxed(whole, own, picture) for (whole, picture), own in zip(pictures, corners)])
        return texts.match_phrases(embedded[:, 1:], phrases), texts.match_captions(
            embedded[:, :1], [caption] * len(photos)
        )

    compare("Grounding", [1, len(photos)], {"plain": lambda: loop(photos[0], caption, PHRASES), "ours": ours})


def detection(scratch, photos, tiny):
    placement, size, side = choose_placement("auto"), "S" if tiny else "L", 64 if tiny else 640
    pictures, like = [fit_within(np.array(one), side) for one in photos], torch.empty(0, device=placement.device)
    model, texts = YoloWorld(YoloArchitecture(size, "v2")).to(like).eval(), F.normalize(torch.randn(80, 512)).to(like)
    folded, selection = Folded(model, texts).for_speed(placement.dtype), Selection(0.25)
    runners = {
        "unfolded, in float32": lambda: detect(lambda images: model(images, texts[None]), like, pictures, selection)
    }
    if find_spec("ultralytics"):
        from ultralytics import YOLOWorld

        peer = YOLOWorld(f"yolov8{size.lower()}-worldv2.yaml")
        runners = {"Ultralytics": lambda: peer.predict(pictures, imgsz=side, device=like.device, verbose=False)}
    runners["ours"] = lambda: detect(folded, like.to(placement.dtype), pictures, selection)
    compare(f"YOLO-World-{size}", [len(photos)] * 2, runners)


def training(scratch, photos, tiny):
    workers = torch.cuda.device_count() or 2
    torch.multiprocessing.spawn(_train, (workers, f"file://{scratch}/group", len(photos) // 2, tiny), workers)


def _train(rank, workers, meeting, images, tiny):
    device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = True
    backend = "nccl" if device.type == "cuda" else "gloo"
    os.environ[f"{backend.upper()}_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    torch.distributed.init_process_group(backend, meeting, rank=rank, world_size=workers)
    for kind in ("classifier", "yolo-world", "ram"):
        objective, batch = random_models.lesson(kind, tiny, images)
        learner, losses = Learner(objective, Optimisation(1e-4, 0.05, 100, 1, "linear", clip=10), device), []
        seconds = race({kind: lambda: losses.append(learner.step(batch)["loss"].item())}, 3)[kind]  # noqa: B023
        if rank == 0:
            step = f"{seconds * 1000:.0f} ms for {images} images on each of {workers}"
            print(f"A step of {kind} under DDP: {step}; the loss goes from {losses[0]:.3f} to {fmean(losses[-2:]):.3f}")
    torch.distributed.destroy_process_group()


def main(arguments=None):
    parts = {"relabel": relabel, "ground": ground, "detect": detection, "train": training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args(arguments)
    if not (arguments.tiny or torch.cuda.is_available()):
        parser.error("there is no GPU")
    for name in arguments.parts:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](scratch, random_models.photos(4 if arguments.tiny else 32), arguments.tiny)


if __name__ == "__main__":
    main()
