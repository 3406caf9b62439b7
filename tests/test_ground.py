"""ground-captions from source to dataset, and what is done with the dataset: evaluating and exporting."""

import json
import math

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO
from torchvision.ops import batched_nms

import labelmill
from labelmill.cli import main
from labelmill.errors import LabelmillError
from labelmill.settings.ground import BoxDecideSettings
from labelmill.storage.boxes import iou
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.decide import MISMATCH, NESTED, NO_BOX, OVERLAPS, decide
from labelmill.tasks.ground.phrases import Queries
from tests.helpers import assert_accounts_for, make_source, photo, records, rejects

ONE_WORKER = {"run": {"workers": 1}}
CUP = [172, 18, 410, 305]  # in the photograph of coffee
CAPTIONS = {
    "coffee.jpg": ("coffee", "☕ <script>x</script> A Cup of espresso on a saucer, with a spoon and a giraffe"),
    "long.jpg": ("chelsea", "Here it is, and so it goes on and on. " * 20 + "A close-up of a cat"),
    "wrong.jpg": ("astronaut", "A woman slices a pizza in a kitchen"),
    "blank.jpg": ("rocket", " "),
    "nounless.jpg": ("rocket", "Look at it go!"),
    "absent.jpg": ("rocket", "a teddy bear"),
}


@pytest.fixture(scope="module")
def grounded(engine, owlvit, siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grounded")
    (folder / "source").mkdir()
    for name, (picture, caption) in CAPTIONS.items():
        photo(picture).save(folder / "source" / name)
        (folder / "source" / name).with_suffix(".txt").write_text(caption)
    labelmill.ground_captions(folder / "source", folder / "out", **ONE_WORKER)
    return folder


def test_boxes_lie_on_their_phrases_and_every_reject_says_why(grounded):
    assert_accounts_for(grounded / "out", CAPTIONS)
    assert rejects(grounded / "out") == {
        "wrong.jpg": MISMATCH,
        "blank.jpg": "it has no caption, or a blank one",
        "nounless.jpg": "its caption names nothing that can have a box",
        "absent.jpg": NO_BOX,
    }
    found, classes = records(grounded / "out"), labelmill.open_dataset(grounded / "out").classes
    boxes = {region["name"]: region["box"] for region in found["coffee.jpg"]["regions"]}
    assert iou(boxes["cup"], CUP) > 0.5 and "spoon" in boxes and "giraffe" not in boxes
    assert [label["name"] for label in found["long.jpg"]["labels"]] == ["cat"]
    for record in found.values():
        for region in record["regions"]:
            assert record["captions"][0][slice(*region["span"])].lower() == region["name"] == classes[region["index"]]


def test_the_report_shows_captions_as_text_and_what_was_dropped(grounded, page):
    page.goto(f"file://{grounded}/out/report.html")
    assert "<script>x</script> A Cup" in page.locator("section", has_text="A random sample").first.inner_text()
    assert "slices a pizza" in page.locator("section", has_text=f"Images rejected: {MISMATCH}").inner_text()
    assert page.locator("section", has_text="Boxes dropped: under the threshold").locator("img").count()


def test_another_threshold_loads_no_model_and_zero_keeps_all(grounded, tmp_path):
    run = {"cache": grounded / "out/cache"}
    summary = labelmill.ground_captions(grounded / "source", tmp_path, run=run, decide={"threshold": 0})
    assert [summary.steps[step].computed for step in ("Find phrases", "Find boxes", "Score the boxes")] == [0, 0, 0]
    before = next(row for row in labelmill.open_dataset(grounded / "out").annotations() if row["id"] == "coffee.jpg")
    assert len(records(tmp_path)["coffee.jpg"]["regions"]) == len(before["regions"]) + len(before["dropped"])
    labels, boxes = (sum(len(one[kind]) for one in records(tmp_path).values()) for kind in ("labels", "regions"))
    assert summary.lines()[1] == f"decide.threshold=0 keeps {labels} added labels and {boxes} boxes."
    assert "a calibration that was measured for these models" in summary.basis


@pytest.mark.slow
def test_a_dataset_is_a_source_and_crops_are_scored(grounded, tmp_path):
    settings = {"phrases": {"from_labels": True}, "scorer": {"crops": True}}
    labelmill.ground_captions(grounded / "out", tmp_path / "out", **settings, **ONE_WORKER)
    found = records(tmp_path / "out")
    assert found.keys() == {"coffee.jpg", "long.jpg"} and found["long.jpg"]["regions"][0]["name"] == "cat"
    assert any(iou(region["box"], CUP) > 0.5 and region["span"] is None for region in found["coffee.jpg"]["regions"])
    assert main(["export", str(tmp_path / "out"), "--format", "odvg", "--output", str(tmp_path / "a.jsonl")]) == 0
    for line in (tmp_path / "a.jsonl").read_text().splitlines():
        grounding = json.loads(line)["grounding"]
        assert all(
            grounding["caption"][slice(*one["tokens_positive"][0])] == one["phrase"] for one in grounding["regions"]
        )


@pytest.mark.slow
def test_later_captions_add_their_new_phrases_without_spans(grounded, tmp_path):
    captions = ["A cup of espresso", "It is hot", "Two cups, and a spoon"]
    rows = "".join(f'{grounded}/source/coffee.jpg,"{caption}"\n' for caption in captions)
    (tmp_path / "source.csv").write_text(f"path,caption\n{rows}")
    labelmill.ground_captions(tmp_path / "source.csv", tmp_path / "out", phrases={"every_caption": True}, **ONE_WORKER)
    dataset = labelmill.open_dataset(tmp_path / "out")
    spans = {region["name"]: region["span"] for region in dataset[0][1]["regions"]}
    assert sorted(dataset.classes) == ["cup", "espresso", "spoon"] and (spans["cup"], spans["spoon"]) == ([2, 5], None)


@pytest.mark.slow
def test_a_list_as_phrases_on_bare_images_with_grounding_dino(engine, tiny_grounders, siglip, tmp_path):
    ids = make_source(tmp_path / "source", 2)
    with pytest.raises(LabelmillError, match=r"has no captions.*phrases\.fixed"):
        labelmill.ground_captions(tmp_path / "source", tmp_path / "out")
    (tmp_path / "list.txt").write_text("\ufeffRed Hat\r\n\r\nowl\r\n")
    summary = labelmill.ground_captions(
        tmp_path / "source",
        tmp_path / "out",
        preset="gpu",
        phrases={"fixed": "dog, cat", "file": tmp_path / "list.txt"},
        grounder={"model": tiny_grounders["grounding-dino"], "floor": 0, "per_phrase": 1},
        decide={"threshold": 0, "formulas": "confidence"},
        **ONE_WORKER,
    )
    names = {name: {one["name"] for one in record["regions"]} for name, record in records(tmp_path / "out").items()}
    assert names == {name: {"dog", "cat", "Red Hat", "owl"} for name in ids}
    assert "0.35, is its authors' published operating point" in summary.basis
    assert summary.basis.replace("'", "&#39;") in (tmp_path / "out/report.html").read_text()


def test_evaluate_counts_rejected_images_and_gives_a_curve(grounded, tmp_path, capsys):
    half = [CUP[0] / 2, CUP[1] / 2, (CUP[2] - CUP[0]) / 2, (CUP[3] - CUP[1]) / 2]
    truth = {
        "images": [
            {"id": name, "file_name": name, "width": 300, "height": 200} for name in ("coffee.jpg", "wrong.jpg")
        ],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "cup"}, {"id": 3, "name": "spoon"}],
        "annotations": [{"image_id": "coffee.jpg", "category_id": 2, "bbox": half}],
    }
    truth["annotations"].append({"image_id": "wrong.jpg", "category_id": 1, "bbox": [0, 0, 200, 200]})
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "aliases.json").write_text('{"woman": "person"}')
    options = ["--truth", str(tmp_path / "truth.json"), "--aliases", str(tmp_path / "aliases.json"), "--json"]
    assert main(["evaluate", str(grounded / "out"), *options]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert [figures[name] for name in ("boxes", "objects", "precision", "recall", "f1")] == [2, 2, 0.5, 0.5, 0.5]
    assert figures["per_image"] == {"precision": 0.5, "recall": 0.5} and figures["classes"]["person"]["recall"] == 0
    counts = [point["boxes"] for point in figures["curve"]]
    assert counts == sorted(counts, reverse=True) and counts[0] >= 2 > counts[-1]


def exported(grounded, tmp_path, name):
    assert main(["export", str(grounded / "out"), "--format", name, "--output", str(tmp_path / name)]) == 0
    return tmp_path / name


def expected_boxes(grounded):
    found = records(grounded / "out").values()
    return [
        (record["width"], one["name"], pytest.approx(one["box"], abs=0.02))
        for record in found
        for one in record["regions"]
    ]


@pytest.mark.parametrize("name", ["coco", "goldg"])
def test_pycocotools_reads_the_exports(grounded, tmp_path, name):
    folder = exported(grounded, tmp_path, name)
    coco, boxes = COCO(folder / "annotations.json"), []
    for annotation in coco.anns.values():
        image, (x, y, width, height) = coco.imgs[annotation["image_id"]], annotation["bbox"]
        phrase = coco.cats[annotation["category_id"]]["name"]
        if name == "goldg":
            phrase = image["caption"][slice(*annotation["tokens_positive"][0])].lower()
        boxes.append((Image.open(folder / "images" / image["file_name"]).width, phrase, [x, y, x + width, y + height]))
    assert boxes == expected_boxes(grounded)


def test_odvg_and_yolo_give_the_boxes_back(grounded, tmp_path):
    lines = map(json.loads, (exported(grounded, tmp_path, "odvg") / "annotations.jsonl").read_text().splitlines())
    assert [
        (line["width"], one["phrase"], one["bbox"]) for line in lines for one in line["grounding"]["regions"]
    ] == expected_boxes(grounded)

    folder, boxes = exported(grounded, tmp_path, "yolo"), []
    names = yaml.safe_load((folder / "data.yaml").read_text())["names"]
    for row in labelmill.open_dataset(grounded / "out").annotations():
        size = np.array(Image.open(folder / f"images/train/{row['key']}.jpg").size)
        for line in np.loadtxt(folder / f"labels/train/{row['key']}.txt", ndmin=2):
            centre, extent = line[1:3] * size, line[3:] * size
            boxes.append((size[0], names[int(line[0])], [*(centre - extent / 2), *(centre + extent / 2)]))
    assert boxes == expected_boxes(grounded)


def test_an_export_replaces_only_an_export(grounded, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    for output, status in (("mine.json", 1), (".", 1), ("new.json", 0), ("new.json", 0), ("new", 0), ("new", 0)):
        assert main(["export", str(grounded / "out"), "--format", "coco", "--output", str(tmp_path / output)]) == status
    assert (tmp_path / "mine.json").read_text() == "{}"
    assert {image["file_name"] for image in COCO(tmp_path / "new.json").imgs.values()} == {"coffee.jpg", "long.jpg"}


def verdict(boxes, image=1.0, **settings):
    """Each box is its corners, its confidence, its match and its phrase. The scorer likes phrase 0 best on all."""
    corners, confidences, matches, phrases = map(list, zip(*boxes))
    row = {"corners": corners, "confidences": confidences, "box_phrases": phrases, "best_phrases": [0] * len(boxes)}
    row |= dict.fromkeys(("similarities", "ranks", "best_similarities", "best_ranks"), matches)
    row |= {"width": 10, "height": 10, "image_similarity": image, "image_rank": image}
    row["phrases"] = [{"text": name, "start": place, "end": place + 1} for place, name in enumerate("ab")]
    paper = {"threshold": 0.3, "image_threshold": 0.3, "formulas": "paper", "relative": False}
    return decide(BoxDecideSettings(**paper | settings), Queries(), {"a": 0, "b": 1}, Sample("x", captions=["ab"]), row)


BOX, BESIDE, INSIDE = [0, 0, 10, 10], [20, 0, 30, 10], [1, 1, 4, 4]


def test_the_papers_formulas_to_the_letter():
    assert verdict([(BOX, 0.64, 0.25, 0)]).regions[0]["score"] == 0.4
    assert verdict([(BOX, 0.64, -0.25, 0)]).reason == "no box reached the threshold"
    assert verdict([(BOX, 0.64, 0.25, 0)], image=0.25, image_threshold=0.25).reason == MISMATCH
    assert verdict([(BOX, 0.64, 0.25, 0)], image=0.26, image_threshold=0.25).reason is None
    assert verdict([(BOX, 0.64, 0.25, 0)], image=-0.1).reason == MISMATCH


def test_nms_is_per_phrase_and_follows_relabelling():
    boxes = [(BOX, 0.9, 0.5, 0), (BOX, 0.8, 0.5, 1)]
    assert len(verdict(boxes).regions) == 2
    assert [(one["name"], one["reason"]) for one in verdict(boxes, relabel=True).dropped] == [("a", OVERLAPS)]


@pytest.mark.parametrize("seed", range(5))
def test_nms_is_torchvisions(seed):
    random = np.random.default_rng(seed)
    starts, confidences, phrases = (
        random.integers(0, 12, (40, 2)),
        random.permutation(40) / 50 + 0.2,
        random.integers(0, 2, 40),
    )
    corners = np.hstack([starts, starts + random.integers(8, 20, (40, 2))]).astype(float)
    kept = batched_nms(*map(torch.from_numpy, (corners, confidences, phrases)), 0.5)
    found = verdict(list(zip(corners.tolist(), confidences, [1.0] * 40, phrases.tolist()))).regions
    assert [region["box"] for region in found] == corners[kept].tolist() and len(found) < 40


def test_relative_scores_and_nested_boxes():
    found = verdict([(BOX, 0.8, 1.0, 0), (BESIDE, 0.4, 1.0, 0), (INSIDE, 0.7, 1.0, 0)], relative=True)
    assert [region["score"] for region in found.regions] == pytest.approx([math.sqrt(0.8), math.sqrt(0.2)], abs=1e-4)
    assert [region["reason"] for region in found.dropped] == [NESTED]
    small, large = verdict([([0, 0, 0.3, 0.3], 0.8, 1.0, 0), (BESIDE, 0.8, 1.0, 1)], relative=True).regions[::-1]
    assert (small["name"], large["name"]) == ("a", "b") and small["score"] < 0.75 * large["score"]
