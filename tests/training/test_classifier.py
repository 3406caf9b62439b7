"""train-classifier, the shared loop, and the labelled sets that they read."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

import labelmill
from labelmill.errors import LabelmillError
from labelmill.models.classifier.network import ClassifierBatch, mixed, neighbour_entropy
from labelmill.models.train.learner import Learner
from labelmill.storage.model_file import open_model
from labelmill.tasks.metrics.rankings import mean_ap
from tests.helpers import command, train_here, weights_of

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
TINY = {"model": {"name": "test_resnet", "resolution": 32}}


def make_pairs(folder, count=24):
    """Images of two colours side by side, in the paper's TSV: the left one is the original label."""
    (folder / "images").mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(COLOURS))
    rows, colours = [], list(COLOURS.values())
    for number in range(count):
        left, right = number % 3, number // 3 % 3
        image = Image.new("RGB", (40, 30), colours[left])
        image.paste(colours[right], (20, 0, 40, 30))
        image.save(folder / f"images/x_val_{number + 1:08d}.png")
        labels = f"{left}\t1.0" if left == right else f"{left},{right}\t1.0,0.9"
        rows.append(f"x_val_{number + 1:08d}.png\t{left}\t{labels}\n")
    (folder / "labels.tsv").write_text("".join(rows))
    (folder / "real.json").write_text(json.dumps([sorted({number % 3, number // 3 % 3}) for number in range(count)]))
    return folder / "labels.tsv"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return make_pairs(tmp_path_factory.mktemp("pairs"))


def train(source, output, **options):
    options = {"epochs": 30, "batch_size": 8, "rate": 5e-3, "validations": 1} | options
    return train_here("train-classifier", source, output, train=options, **TINY)


def scores(run, image):
    labels = labelmill.load_predictor(run, decide={"threshold": 0})(Image.open(image))["labels"]
    return {label["name"]: label["score"] for label in labels}


def test_soft_targets_teach_both_labels_and_evaluate_scores_them(pairs, tmp_path, capsys):
    train(pairs, tmp_path / "soft")
    train(pairs, tmp_path / "original", targets="original")
    soft, original = (
        scores(tmp_path / run, pairs.parent / "images/x_val_00000002.png") for run in ("soft", "original")
    )
    assert min(soft["green"], soft["red"]) > 0.6 > soft["blue"] and original["green"] + original["red"] < 1.3
    truth = ["--truth", pairs.parent / "real.json", "--json"]
    assert "read.images" in command(capsys, "evaluate", tmp_path / "soft", *truth)[2]
    figures = json.loads(
        command(capsys, "evaluate", tmp_path / "soft", *truth, "--set", f"read.images={pairs.parent}/images")[1]
    )
    assert (figures["images"], figures["mAP"], figures["ReaL top-1"], figures["mAP with 2 labels"]) == (24, 1, 1, 1)
    assert math.isfinite(figures["k-NN entropy"])
    assert "not 'cat'" in command(capsys, "predict", tmp_path / "soft", pairs.parent / "images", "--prompt", "cat")[2]


def test_label_maps_are_pooled_under_the_crop(pairs, tmp_path):
    (tmp_path / "maps").mkdir()
    for number in range(24):
        classes = torch.tensor([number % 3] * 7 + [number // 3 % 3] * 8).expand(1, 15, 15)
        torch.save(torch.stack([torch.full((1, 15, 15), 9.0), classes]), tmp_path / f"maps/x_val_{number + 1:08d}.pt")
    train(pairs, tmp_path / "run", targets="maps", maps=tmp_path / "maps", crop=0.1)
    found = scores(tmp_path / "run", pairs.parent / "images/x_val_00000002.png")
    assert found["red"] + found["green"] == pytest.approx(1, abs=0.3) and found["blue"] < 0.15


def test_a_run_that_stops_and_resumes_ends_as_the_unbroken_one_whatever_its_readers(pairs, tmp_path, monkeypatch):
    settings = {"train": {"epochs": 4, "batch_size": 8, "cutmix": 1}, "run": {"checkpoint_seconds": 0}, **TINY}
    train_here("train-classifier", pairs, tmp_path / "whole", readers=2, **settings)
    step, done = Learner.step, []

    def failing(learner, batch):
        done.append(learner.steps_done)
        if done == list(range(8)):
            raise KeyboardInterrupt
        return step(learner, batch)

    monkeypatch.setattr(Learner, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        train_here("train-classifier", pairs, tmp_path / "broken", **settings)
    with pytest.raises(LabelmillError, match="has not finished"):
        open_model(str(tmp_path / "broken"))
    train_here("train-classifier", pairs, tmp_path / "broken", **settings)
    assert done == [*range(8), *range(7, 12)]
    torch.testing.assert_close(weights_of(tmp_path / "broken"), weights_of(tmp_path / "whole"), rtol=0, atol=0)

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next((tmp_path / "broken/tensorboard").iterdir()))).Reload()
    assert [event.step for event in events.Scalars("training/loss")] == list(range(1, 13))


def test_transfer_to_voc_keeps_the_classes_that_it_knows(pairs, tmp_path):
    train(pairs, tmp_path / "first")
    for folder in ("Annotations", "ImageSets/Main", "JPEGImages"):
        (tmp_path / "voc" / folder).mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for name, colour in (("blue", COLOURS["blue"]), ("<b>grey", "grey")):
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"voc/JPEGImages/{name[-4:]}.jpg")
        objects = f"<object><name>{name.replace('<', '&lt;')}</name>{box}</object>"
        (tmp_path / f"voc/Annotations/{name[-4:]}.xml").write_text(f"<annotation>{objects}</annotation>")
    (listed := tmp_path / "voc/ImageSets/Main/train.txt").write_text("blue\r\ngrey\r\n")
    train_here(
        "train-classifier",
        listed,
        tmp_path / "next",
        model={"init": tmp_path / "first"},
        train={"epochs": 1, "rate": 1e-9},
    )
    before, after = (weights_of(tmp_path / run)["model.body.fc.weight"] for run in ("first", "next"))
    torch.testing.assert_close(after, torch.stack([0 * before[2], before[2]]))
    assert "<b>grey" not in (tmp_path / "next/report.html").read_text()


def test_a_bad_row_of_the_papers_tsv_is_named(pairs, tmp_path):
    (broken := pairs.parent / "broken.tsv").write_text(pairs.read_text() + "a.png\t0\t0,1\t1.0\n")
    with pytest.raises(LabelmillError, match="line 25"):
        train(broken, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_mixed_targets_are_each_images_share_of_the_pixels(seed):
    pixels = torch.tensor([0, 250], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 20, 30, 3)
    batch = mixed(
        ClassifierBatch(pixels, torch.tensor([[1.0, 0, 0.5], [0, 1, 0.5]])), 1, 1, np.random.default_rng(seed)
    )
    share = batch.pixels[0].float().mean().item() / 250
    assert batch.targets[0].tolist() == pytest.approx([1 - share, share, 0.5], abs=0.003)


def test_mean_ap_is_scikit_learns():
    random = np.random.default_rng(0)
    found, truths = random.random((60, 5)).round(1) * (random.random((60, 5)) > 0.3), random.random((60, 5)) > 0.7
    assert mean_ap(found, truths) == pytest.approx(average_precision_score(truths, found))
    assert mean_ap(np.array([[0.9], [0.8], [0.7]]), np.array([[True], [False], [True]])) == pytest.approx(5 / 6)


def test_features_that_bunch_have_less_entropy():
    spread = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    assert neighbour_entropy(spread * 0.1 + 1) < neighbour_entropy(spread) - 5
