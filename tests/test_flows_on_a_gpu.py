"""Whole flows with tiny models on a GPU, or on a simulated one, against the CPU. The stages run in this process."""

import os
from importlib import import_module
from unittest import mock

import pytest
import torch

from benchmarks import random_models
from benchmarks.shapes import make_shapes
from labelmill.flows.runtime.define import LAUNCH
from labelmill.models.relabel import heads
from labelmill.settings.registry import FLOWS
from labelmill.tasks.run import Launch
from tests.gpu.conftest import on_both  # noqa: F401
from tests.helpers import OwnProcess, records, train_here

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
EVERYTHING = {"decide": {"threshold": 0}, "run": {"precision": "float32"}, "preset": "cpu"}


@pytest.fixture
def label(engine, on_both, tmp_path):  # noqa: F811
    rows = [f"{number}.jpg,{['cat', 'cup'][number % 2]},a cat and a red cup" for number in range(6)]
    (tmp_path / "source.csv").write_text("\n".join(["path,label,caption", *rows]))
    for number, photo in enumerate(random_models.photos(6)):
        photo.save(tmp_path / f"{number}.jpg")

    def run(flow, **settings):
        def on(device):
            output = str(tmp_path / device.type)
            with mock.patch.dict(os.environ), mock.patch("torch.cuda.is_available", lambda: device.type == "cuda"):
                token = LAUNCH.set(Launch(None, pool=OwnProcess()))
                import_module(FLOWS[flow].module).flow(str(tmp_path / "source.csv"), output, **EVERYTHING | settings)
                LAUNCH.reset(token)
            return {(name, one["name"]): one["score"] for name, own in records(output).items() for one in own["labels"]}

        expected, found = on_both(on)
        assert len(expected) > 6 and found == pytest.approx(expected, abs=0.03)

    return run


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    torch.manual_seed(0)
    return {"model": random_models.clip(tmp_path_factory.mktemp("siglip"), siglip=True)}


@pytest.mark.parametrize("probe", [True, False])
def test_relabelling(label, scorer, tiny_backbones, tmp_path, monkeypatch, probe):
    def on_the_cpu(model, *rest, train=heads.train):
        """Each device would draw its own dropout."""
        device = model.centre.device
        train(model.cpu(), *rest)
        model.to(device)

    monkeypatch.setattr(heads, "train", on_the_cpu)
    teacher = {} if probe else {"model": random_models.timm_model(tmp_path / "teacher", "test_resnet", num_classes=2)}
    features = {"model": tiny_backbones["dinov2"], "size": 56}
    label(
        "relabel-imagenet",
        features=features,
        scorer=scorer,
        teacher=teacher,
        labeler={"min_images": 9 if probe else 2, "hidden": 8},
    )


def test_grounding(label, scorer, tiny_grounders):
    label("ground-captions", grounder={"model": tiny_grounders["owlv2"]}, scorer=scorer | {"crops": True})


def test_a_class_list(label, scorer, tiny_grounders, tiny_backbones):
    models = {
        "grounder": {"model": tiny_grounders["owlv2"], "floor": 0},
        "features": {"model": tiny_backbones["dinov2"]},
    }
    label("ground-captions", phrases={"fixed": ["cat", "cup"]}, scorer=scorer, **models)


def test_tagging(label, scorer, tiny_grounders):
    vocabulary = {"fixed": ["cat", "cup", "dog"]}
    label("tag-images", vocabulary=vocabulary, clean={"grounder": tiny_grounders["owlv2"]}, scorer=scorer)


@pytest.mark.parametrize("flow", ["train-classifier", "train-yolo-world", "train-ram"])
def test_training_validates_and_saves_the_same_model(on_both, scorer, tmp_path, flow):  # noqa: F811
    source = make_shapes(tmp_path, 4, side=64)
    sections = {
        "train-classifier": {"model": {"name": "test_resnet", "resolution": 32}},
        "train-yolo-world": {"model": {"backbone": None, "resolution": 64, "masks": True}, "text": scorer},
        "train-ram": {"model": {"scorer": scorer["model"]}},
    }[flow] | {"train": {"epochs": 1, "batch_size": 4, "rate": 1e-9}, "run": {"precision": "float32"}}
    expected, found = on_both(
        lambda device: train_here(flow, source, tmp_path / device.type, device, **sections).metrics
    )
    assert found == pytest.approx(expected, abs=0.05)
