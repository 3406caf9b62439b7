"""YOLO-World-S beside Ultralytics', with the same random weights: do they agree, and which is faster?

Ultralytics is AGPL, and no dependency. Install it in a throw-away folder, and name that:
    python -m benchmarks.detector PHOTO FOLDER
"""

import os
import sys
import tempfile

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks.timing import race
from labelmill.memory import keep_freed_memory
from labelmill.models.shared.saving import read_foreign
from labelmill.models.train.learner import Learner, Optimisation
from labelmill.models.yolo_world.augment import Scene
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.importing import import_detector
from labelmill.models.yolo_world.loss import detection_losses
from labelmill.models.yolo_world.network import decode_boxes, grid_points
from labelmill.models.yolo_world.objective import Detection, collate
from labelmill.settings.predict import PredictSettings
from labelmill.tasks.train.yolo_world.predictor import BoxPredictor

BATCH = 4


@torch.no_grad()
def pair(config, photo, texts, folder):
    """Ultralytics' model, with statistics that suit the photo, and ours imported from its pickle."""
    from ultralytics import YOLOWorld

    peer = YOLOWorld(config)
    model, pixels = peer.model, torch.from_numpy(np.array(photo.resize((320, 256)))).permute(2, 0, 1)[None] / 255
    for name, parameter in model.named_parameters():
        if parameter.ndim < 2 and "dfl" not in name:
            parameter += 0.1 * torch.randn_like(parameter)
    model.txt_feats, model.model[-1].nc, model.names = (
        texts[None],
        len(texts),
        dict(enumerate(map(str, range(len(texts))))),
    )
    for norm in (one for one in model.modules() if isinstance(one, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    model.train()(pixels)
    torch.save({"model": model.eval()}, f"{folder}/peer.pt")
    with open(f"{folder}/peer.pt", "rb") as file:
        return peer, import_detector(read_foreign(file.read())), pixels


@torch.no_grad()
def agreement(photo, folder):
    texts = F.normalize(torch.randn(80, 512))
    for config in (f"yolov8{size}-world{version}.yaml" for size in "sml" for version in ("", "v2")):
        peer, ours, pixels = pair(config, photo, texts, folder)
        for dtype in (torch.float32, torch.float64):
            peer.model.to(dtype).txt_feats = texts[None].to(dtype)
            decoded, raw = peer.model(pixels.to(dtype))
            outputs = ours.to(dtype)(pixels.to(dtype), texts[None].to(dtype))
            low, high = decode_boxes(outputs.sides, *grid_points(256, 320, "cpu"))[0].split(2, 1)
            gaps = {
                "logits": raw["scores"].mT - outputs.logits,
                "scores": decoded[0, 4:].T - outputs.logits[0].sigmoid(),
                "boxes, as shares": (decoded[0, :4].T - torch.cat([(low + high) / 2, high - low], 1)) / 320,
            }
            print(config, dtype, "differ by:", "; ".join(f"{name} {gap.abs().max():.0e}" for name, gap in gaps.items()))


def inference(photo, count, folder):
    from ultralytics import YOLO

    texts = F.normalize(torch.randn(count, 512))
    peer, ours, pixels = pair("yolov8s-worldv2.yaml", photo, texts, folder)
    with torch.no_grad():  # so that some tens of boxes pass the threshold
        square = F.interpolate(pixels, photo.size[::-1])[..., : photo.height // 32 * 32, :]
        shift = torch.tensor(0.25).logit() - ours(square, texts[None]).logits.flatten().topk(50).values[-1]
        for contrast in (*ours.contrasts, *peer.model.model[-1].cv4):
            contrast.bias += shift
    names = list(peer.names.values())

    def predictor(**run):
        settings = PredictSettings.parse({"decide": {"threshold": 0.25}, "run": run})
        return BoxPredictor(Folded(ours, texts), names, 640, settings)

    fast, plain, onnx = predictor(), predictor(precision="float32"), predictor(backend="onnx")
    peer_onnx = YOLO(peer.export(format="onnx", simplify=False, verbose=False), task="detect")
    bgr = np.ascontiguousarray(np.asarray(photo)[..., ::-1])
    runners = {
        "Ultralytics": lambda: peer.predict(bgr, verbose=False)[0].boxes,
        "ours, default": lambda: fast(photo)["regions"],
        "ours, float32": lambda: plain(photo)["regions"],
        "Ultralytics ONNX": lambda: peer_onnx.predict(bgr, verbose=False)[0].boxes,
        "ours, ONNX": lambda: onnx(photo)["regions"],
    }
    found = {name: len(run()) for name, run in runners.items()}
    torch.set_num_threads(os.cpu_count())  # Ultralytics changes it when it starts
    seconds = race(runners, 15)
    for name, taken in seconds.items():
        print(f"{count} prompts, {name}: {taken:.3f} s, {seconds['Ultralytics'] / taken:.2f}x; {found[name]} found")


def training(photo, folder):
    from ultralytics.cfg import get_cfg

    texts = F.normalize(torch.randn(80, 512))
    peer, ours, _ = pair("yolov8s-worldv2.yaml", photo, texts, folder)
    random = np.random.default_rng(0)
    corners = np.sort(random.uniform(0, 640, (BATCH, 20, 2, 2)), axis=2).reshape(BATCH, 20, 4)
    pixels = np.array(photo.resize((640, 640)))
    batch = collate([(Scene(pixels, boxes, random.integers(0, 80, 20)), np.arange(80), 1.0) for boxes in corners])
    flat = batch.targets.boxes.flatten(0, 1) / 640
    theirs = {
        "img": batch.pixels.permute(0, 3, 1, 2).contiguous() / 255,
        "txt_feats": texts.expand(BATCH, -1, -1),
        "batch_idx": torch.arange(BATCH).repeat_interleave(20).float(),
        "cls": batch.targets.texts.reshape(-1, 1).float(),
        "bboxes": torch.cat([(flat[:, :2] + flat[:, 2:]) / 2, flat[:, 2:] - flat[:, :2]], 1),
    }
    model = peer.model.train().requires_grad_()
    model.args = get_cfg()
    own = detection_losses(ours.train()(theirs["img"], theirs["txt_feats"]), batch.targets, 640)
    print("Losses, ours:", {name: round(value.item(), 4) for name, value in own.items()}, "its:", model.loss(theirs)[1])
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

    def peer_step():
        model.loss(theirs)[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimiser.step()
        optimiser.zero_grad()

    def stepper(precision):
        objective = Detection(ours, torch.nn.Embedding.from_pretrained(texts))
        learner = Learner(
            objective, Optimisation(1e-4, 0.05, 100, 1, "linear", clip=10), torch.device("cpu"), precision
        )
        return lambda: learner.step(batch)

    seconds = race({"Ultralytics": peer_step, "ours, default": stepper("auto"), "ours, float32": stepper("float32")}, 3)
    for name, taken in seconds.items():
        print(f"A training step of {BATCH} images, {name}: {taken:.2f} s, {seconds['Ultralytics'] / taken:.2f}x")


if __name__ == "__main__":
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    sys.path.append(sys.argv[2])
    torch.manual_seed(0)
    torch.set_num_threads(os.cpu_count())
    keep_freed_memory()  # which serves both
    picture = Image.open(sys.argv[1]).convert("RGB").resize((640, 480))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        agreement(picture, scratch)
        for prompts in (80, 1203):
            inference(picture, prompts, scratch)
        training(picture, scratch)
