"""train-yolo-world and what is done with its runs, at a tiny size."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file

import labelmill
from benchmarks.shapes import NAMES, make_shapes
from labelmill.errors import LabelmillError
from labelmill.models.shared.device import choose_placement
from labelmill.storage.boxes import iou
from labelmill.storage.model_file import open_model
from labelmill.storage.sources.examples import SourceInfo
from labelmill.tasks.metrics.detections import score_detections
from labelmill.tasks.train.yolo_world.grounder import RunGrounder
from tests.helpers import command, records, train_here, weights_of

LEARNT = ["red square", "blue circle"]


def train(source, output, clip, **sections):
    tiny = {
        "model": {"backbone": None, "resolution": 64},
        "text": {"model": clip},
        "train": {"epochs": 1, "validations": 1},
    }
    merged = {name: tiny.get(name, {}) | sections.get(name, {}) for name in tiny | sections}
    return train_here("train-yolo-world", source, output, **merged)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("shapes"), 16, names=LEARNT, side=96)


@pytest.fixture(scope="module")
def run(shapes, tiny_clip):
    summary = train(shapes, shapes.parent / "run", tiny_clip, train={"epochs": 70, "mosaic": 0, "zoom": 0.1})
    assert summary.metrics["AP50"] > 0.8
    return shapes.parent / "run"


def test_predict_names_boxes_as_typed_and_accounts_for_every_image(run, shapes, capsys, tmp_path):
    photo, truth = shapes.parent / "images/0-0000.jpg", json.loads(shapes.read_text())["annotations"][:3]
    (tmp_path / "broken.jpg").write_text("<html>")
    prompts = ["--prompt", "Blue Circle", "--prompt", "red square"]
    status, out, errors = command(
        capsys, "predict", run, photo, tmp_path / "broken.jpg", photo, *prompts, "--draw", tmp_path
    )
    first, broken, again = map(json.loads, out.splitlines())
    assert status == 1 and "broken.jpg" in errors and "error" in broken
    assert (first["id"], first["width"], first["regions"]) == (str(photo), 96, again["regions"])
    for one in truth:
        x, y, width, height = one["bbox"]
        best = next(region for region in first["regions"] if iou(region["box"], [x, y, x + width, y + height]) > 0.5)
        assert best["name"] == {"blue circle": "Blue Circle"}.get(NAMES[one["category_id"]], "red square")
    (from_python,) = labelmill.predict(run, photo, ["Blue Circle", "red square"])
    assert [one["name"] for one in from_python["labels"]] == [one["name"] for one in first["labels"]]
    assert first["picture"] != again["picture"] and Image.open(first["picture"]).width >= 96


def test_predictions_replace_our_own_file_and_no_other(run, shapes, capsys, tmp_path):
    (tmp_path / "broken.jpg").write_text("<html>")
    (notes := tmp_path / "notes.jsonl").write_text("mine")
    images, output = shapes.parent / "images", tmp_path / "found.jsonl"
    assert command(capsys, "predict", run, images, "--output", output)[:2] == (0, f"Wrote 16 records to {output}\n")
    assert output.read_text() == command(capsys, "predict", run, images)[1]
    assert command(capsys, "predict", run, tmp_path / "broken.jpg", images, "--output", output)[0] == 1
    assert ["error" in json.loads(line) for line in output.read_text().splitlines()] == [True] + [False] * 16
    assert "Choose another output" in command(capsys, "predict", run, images, "--output", notes)[2]
    assert notes.read_text() == "mine"


def test_large_turned_photos_are_learnt_and_predicted_at_their_true_size(run, shapes, tiny_clip, tmp_path):
    content, exif = json.loads(shapes.read_text()), Image.Exif()
    exif[274] = 6
    (tmp_path / "images").mkdir()
    for image in content["images"]:
        large = Image.open(shapes.parent / "images" / image["file_name"]).resize((960, 960)).rotate(90)
        large.save(tmp_path / "images" / image["file_name"], exif=exif)
        del image["width"], image["height"]
    for one in content["annotations"]:
        one["bbox"] = [10 * value for value in one["bbox"]]
    (source := tmp_path / "large.json").write_text(json.dumps(content))
    summary = train(source, tmp_path / "run", tiny_clip, model={"init": run}, train={"mosaic": 0, "zoom": 0.1})
    first_step = json.loads((tmp_path / "run/metrics.json").read_text())["training"][0]
    assert summary.metrics["AP50"] > 0.8 and first_step["iou"] < 2  # a misplaced box costs up to 7.5
    (small,) = labelmill.predict(run, shapes.parent / "images/0-0000.jpg")
    (large,) = labelmill.predict(run, tmp_path / "images/0-0000.jpg", draw=tmp_path)
    best = [10 * value for value in small["regions"][0]["box"]]
    assert large["width"] == Image.open(large["picture"]).width == 960
    assert max(iou(best, region["box"]) for region in large["regions"]) > 0.85


def test_evaluate_gives_pycocotools_ap(run, shapes, capsys):
    figures = json.loads(command(capsys, "evaluate", run, "--truth", shapes, "--json")[1])
    truth, predictor = COCO(shapes), labelmill.load_predictor(run, NAMES, decide={"threshold": 0.001})
    for one in truth.anns.values():
        one |= {"area": one["bbox"][2] * one["bbox"][3], "iscrowd": 0}
    found = [
        {
            "image_id": number,
            "category_id": region["index"],
            "score": region["score"],
            "bbox": [x, y, right - x, bottom - y],
        }
        for number, image in truth.imgs.items()
        for region in predictor(Image.open(shapes.parent / "images" / image["file_name"]))["regions"]
        for x, y, right, bottom in [region["box"]]
    ]
    oracle = COCOeval(truth, truth.loadRes(found), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert [figures["AP"], figures["AP50"], figures["AP75"]] == pytest.approx(oracle.stats[:3], abs=0.01)


def test_lvis_counts_a_false_box_only_where_its_class_is_known_to_be_absent():
    def example(boxes, absent):
        regions = [{"name": "a", "box": box, "area": 100, "crowd": False, "mask": None} for box in boxes]
        return {"width": 50, "height": 50, "regions": regions, "absent": absent, "partial": []}

    found = [
        {"width": 50, "height": 50, "regions": [{"index": 0, "score": score, "box": [0, 0, 10, 10], "mask": None}]}
        for score in (0.5, 0.9)
    ]
    part = SourceInfo("", ["a"], frequencies={"a": "r"})
    unknown, absent = (
        score_detections(part, ["a"], [example([[0, 0, 10, 10]], []), example([], known)], found)
        for known in ([], ["a"])
    )
    assert (unknown["Fixed AP"], absent["Fixed AP"], absent["AP rare"]) == pytest.approx((1, 0.5, 0.5))


def test_the_mask_head_alone_learns_masks_and_leaves_detection_as_it_was(run, shapes, tiny_clip, tmp_path):
    options = {"only": "masks", "epochs": 25, "mosaic": 0, "zoom": 0.1}
    summary = train(shapes, tmp_path, tiny_clip, model={"init": run, "masks": True}, train=options)
    before, after = weights_of(run), weights_of(tmp_path)
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items() if name.startswith("model."))
    assert summary.metrics["mask AP50"] > 0.5
    region = labelmill.load_predictor(tmp_path)(Image.open(shapes.parent / "images/0-0000.jpg"))["regions"][0]
    assert coco_masks.decode(region["mask"]).shape == (96, 96)


def test_fine_tuning_without_fusion_trains_the_text_encoder_and_reports_a_hidden_class(
    run, shapes, tiny_clip, tmp_path
):
    sections = {"model": {"init": run, "fusion": False}, "text": {"rate": 0.01}, "data": {"unseen": "blue circle"}}
    train(shapes, tmp_path, tiny_clip, **sections)
    written, weights = json.loads((tmp_path / "metrics.json").read_text()), weights_of(tmp_path)
    assert "AP50 unseen" in written["before"] and "AP50 unseen" in written["metrics"]
    assert not any("guide" in name for name in weights)
    original = load_file(f"{tiny_clip}/open_clip_model.safetensors")
    assert 0 < (weights["tower.text_projection"] - original["text_projection"]).abs().max() < 1e-4
    assert labelmill.load_predictor(tmp_path).names == ["red square"]


def as_goldg(shapes, path):
    content = json.loads(shapes.read_text())
    for image in content["images"]:
        image["caption"] = "a red square, a blue circle"
    for one in content["annotations"]:
        one["tokens_positive"] = [[2, 5], [6, 12]] if NAMES[one["category_id"]] == "red square" else [[16, 27]]
    path.write_text(json.dumps(content))
    return path


def test_pseudo_boxes_train_the_box_branch_only_when_nothing_better_can(run, shapes, tiny_clip, tmp_path):
    def box_loss(name, **sections):
        data = {"exact": False} | sections.pop("data", {})
        train(as_goldg(shapes, shapes.parent / "goldg.json"), tmp_path / name, tiny_clip, data=data, **sections)
        assert sorted(labelmill.load_predictor(tmp_path / name).names) == sorted(LEARNT)
        return [point["iou"] for point in json.loads((tmp_path / name / "metrics.json").read_text())["training"]]

    assert all(box_loss("alone")) and not any(box_loss("tuned", model={"init": run}))
    mixed = box_loss("mixed", data={"sources": [str(shapes)]}, train={"batch_size": 2})
    assert any(mixed) and not all(mixed)


def test_a_broken_image_is_a_reject_and_a_new_model_keeps_the_old(shapes, tiny_clip, tmp_path):
    shutil.copytree(shapes.parent / "images", tmp_path / "images")
    source = shutil.copy(shapes, tmp_path)
    (tmp_path / "images/0-0001.jpg").write_bytes(b"\xff\xd8")
    (tmp_path / "images/0-0002.jpg").unlink()
    Image.new("RGB", (96, 30)).save(tmp_path / "images/0-0003.jpg")
    assert train(source, tmp_path / "out", tiny_clip).rejected == 3
    first = (tmp_path / "out/model.safetensors").read_bytes()
    train(source, tmp_path / "out", tiny_clip, run={"seed": 1})
    assert [path.read_bytes() for path in (tmp_path / "out/earlier").iterdir()] == [first]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"unseen": "cat"}}, "no source has the class 'cat'"),
        ({"train": {"only": "masks"}}, "needs model.masks"),
        ({"model": {"init": "/nowhere"}}, "not a trained model: it does not exist"),
        ({"train": {"rate": 1e30, "epochs": 3}}, "diverged"),
    ],
)
def test_mistakes_are_named(shapes, tiny_clip, tmp_path, sections, message):
    with pytest.raises(LabelmillError, match=message):
        train(shapes, tmp_path, tiny_clip, **sections)
    assert not (tmp_path / "model.safetensors").exists()


def test_as_a_grounder_a_run_finds_the_same_in_a_batch_as_alone(run, shapes):
    grounder = RunGrounder(open_model(str(run)), choose_placement("float32"))
    images = [grounder.resize(Image.open(shapes.parent / f"images/0-000{number}.jpg")) for number in range(3)]
    phrases = [LEARNT[:1], [*LEARNT, "cat"], LEARNT[1:]]
    together = grounder(images, phrases, 0.1)
    assert len(together.images.unique()) > 1
    assert grounder(images, phrases, 0).phrases[:50].max() == 0
    for number, pair in enumerate(zip(images, phrases)):
        alone = grounder(*([one] for one in pair), 0.1)
        torch.testing.assert_close(together.take(together.images == number)[:3], alone[:3], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_onnx_export_finds_what_predict_does(run, shapes, capsys, tmp_path):
    import onnxruntime

    output = tmp_path / "model.onnx"
    output.write_text("mine")
    assert command(capsys, "export", run, "--format", "onnx", "--output", output)[0] == 1
    output.unlink()
    assert command(capsys, "export", run, "--format", "onnx", "--output", output, "--prompt", *LEARNT)[0] == 0
    session, image = (
        onnxruntime.InferenceSession(output),
        Image.open(shapes.parent / "images/0-0000.jpg").resize((64, 64)),
    )
    scores, boxes = session.run(
        ["scores", "boxes"], {"images": np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255}
    )
    point, text = np.unravel_index(scores.argmax(), scores.shape[1:])
    best = labelmill.load_predictor(run, LEARNT, run={"precision": "float32"})(image)["regions"][0]
    assert (best["index"], best["score"]) == (text, pytest.approx(scores.max(), abs=1e-4))
    assert best["box"] == pytest.approx(boxes[0, point].clip(0, 64), abs=0.02)
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == LEARNT


@pytest.mark.slow
def test_a_run_grounds_and_its_boxes_train_the_next(engine, run, shapes, tiny_clip, tmp_path):
    settings = {"phrases": {"fixed": LEARNT}, "grounder": {"model": run}, "scorer": {"model": tiny_clip}}
    labelmill.ground_captions(
        shapes, tmp_path / "boxes", decide={"formulas": "confidence"}, run={"workers": 1}, **settings
    )
    found = records(tmp_path / "boxes")
    right = [
        any(
            iou(region["box"], [x, y, x + side, y + side]) > 0.5 and region["name"] == NAMES[one["category_id"]]
            for region in found[f"0-{one['image_id']:04d}.jpg"]["regions"]
        )
        for one in json.loads(shapes.read_text())["annotations"]
        for x, y, side, _ in [one["bbox"]]
    ]
    assert np.mean(right) > 0.7
    assert train(tmp_path / "boxes", tmp_path / "next", tiny_clip).images == 16
