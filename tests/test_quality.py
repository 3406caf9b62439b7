"""A floor under each engine's quality, with its defaults, on a small fixed part of public data that people labelled.

Each floor lies a few labels below the measured figure, because scores differ a little from one CPU to another.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import labelmill
from benchmarks.calibration import coco_labels, write_table
from benchmarks.masks import best_ious, masks_of
from benchmarks.measure import coco_part
from tests.helpers import ROOT

DATA = Path(os.environ.get("LABELMILL_TEST_DATA", ROOT.parent / "shared/data"))
TRUTH, ALIASES = DATA / "coco/instances.json", DATA / "coco/aliases.json"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not TRUTH.exists(), reason="LABELMILL_TEST_DATA names no folder with coco and ecssd"),
    pytest.mark.usefixtures("engine"),
]


def assert_reaches(evaluation, **floors):
    assert {name: evaluation.figures[name] for name in floors if evaluation.figures[name] < floors[name]} == {}


@pytest.fixture
def captions(tmp_path):
    return coco_part(DATA / "coco/captions.json", tmp_path / "captions.json", 1000, 1048, first_caption=True)


def test_masks():
    paths = sorted(DATA.glob("ecssd/images/*.jpg"))[:16]
    assert np.mean(best_ious(masks_of("cpu", paths, DATA / "ecssd"), paths, DATA / "ecssd")) >= 0.83


def test_added_labels(tmp_path):
    indoors = ("dining table", "pizza", "cake", "bed", "couch", "laptop", "dog", "chair")
    labels = {path: label for path, label in coco_labels(DATA).items() if label in indoors}
    labelmill.relabel_imagenet(write_table(tmp_path / "source.csv", labels), tmp_path / "out", preset="cpu")
    assert_reaches(labelmill.evaluate(tmp_path / "out", TRUTH), precision=0.69, recall=0.41, mAP=0.92)


def test_boxes(captions, tmp_path):
    labelmill.ground_captions(captions, tmp_path / "out", preset="cpu")
    figures = labelmill.evaluate(tmp_path / "out", TRUTH, aliases=ALIASES).figures
    assert figures["per_image"]["precision"] >= 0.79 and figures["per_image"]["recall"] >= 0.67


def test_a_class_list_with_ten_examples(tmp_path):
    truth = DATA / "domains/helmets/instances.json"
    source, examples = coco_part(truth, tmp_path / "a.json", 0, 30), coco_part(truth, tmp_path / "b.json", 30, 40)
    summary = labelmill.ground_captions(source, tmp_path / "out", preset="cpu", examples={"path": examples})
    f1, (low, _, high) = labelmill.evaluate(tmp_path / "out", truth).figures["f1"], summary.quality["f1"]
    assert f1 >= 0.7 and low <= f1 <= high


def test_tags(captions, tmp_path):
    labelmill.tag_images(captions, tmp_path / "out", preset="cpu")
    evaluation = labelmill.evaluate(tmp_path / "out", TRUTH, aliases=ALIASES, ignore=["person"])
    assert_reaches(evaluation, precision=0.82, recall=0.5, mAP=0.73)
