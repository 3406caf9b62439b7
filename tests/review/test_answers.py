"""What a person said stands, in every engine."""

import json
import shutil
import tarfile

import httpx
import pytest
from PIL import Image

import labelmill
from benchmarks import random_models
from benchmarks.shapes import make_shapes
from labelmill.errors import LabelmillError
from labelmill.storage.answers import Answer, AnsweredImage, DrawnBox
from labelmill.storage.dataset.records import Verdict
from labelmill.tasks.review.overrule import NOTHING_LEFT, Overruling
from tests.helpers import NoWork, label_here, make_source, records


def answer(url, is_right, grids=1, kind="random"):
    """Returns the labels that were asked about, and the page's figures."""
    asked = []
    for _ in range(grids):
        asked += (grid := httpx.get(f"{url}check/labels", params={"kind": kind}).json())
        replies = [{"number": one["number"], "right": is_right(one)} for one in grid]
        figures = httpx.post(f"{url}check/answers", json=replies).raise_for_status().json()
    return asked, figures


def is_even(label):
    return int(label["id"][-5]) % 2 == 0


def sources(output):
    return {name: {one["name"]: one["source"] for one in own["labels"]} for name, own in records(output).items()}


def test_answers_measure_the_dataset_and_stand_at_any_threshold(toy, serve, tmp_path):
    asked, figures = answer(serve(tmp_path / "out"), is_even, 2)
    summary = toy()
    assert summary.quality["precision"] == figures["precision"]["interval"] == summary.quality["class_precision"]["red"]
    assert summary.quality["precision"][1] == sum(map(is_even, asked)) / 40 and summary.quality["f1"] is None
    for threshold in (0, 1):
        toy(threshold)
        found = sources(tmp_path / "out")
        assert [found[one["id"]].get("red") for one in asked] == ["human" if is_even(one) else None for one in asked]
    assert labelmill.verify(tmp_path / "out")


def test_an_answer_does_not_pass_to_another_picture_of_that_name(toy, serve, tmp_path):
    [first, second, *_], _ = answer(serve(tmp_path / "out"), lambda label: True)
    Image.new("RGB", (30, 30), "blue").save(tmp_path / "source" / first["id"])
    assert "1 more are not among this run's images, or have changed" in " ".join(toy().notes)
    found = sources(tmp_path / "out")
    assert "red" not in found[first["id"]] and found[second["id"]]["red"] == "human"


def test_a_copy_of_a_dataset_without_its_source_or_its_draws_is_asked_the_same(toy, serve, tmp_path):
    copy = shutil.copytree(
        tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns("review", "plan", "cache")
    )
    toy(0.5)
    shutil.move(tmp_path / "source", tmp_path / "gone")
    grids = []
    for url in (serve(tmp_path / "out"), serve(copy)):
        grids.append([one["id"] for one in answer(url, is_even)[0]])
        assert httpx.get(f"{url}check/labels/0/picture").headers["content-type"] == "image/jpeg"
        assert httpx.get(f"{url}images/0/picture").content.startswith(b"\xff\xd8")
    assert grids[0] == grids[1] and len(grids[0]) == 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "was not written by"),
        ('{"labelmill_answers": 2}', "Upgrade"),
        ('{"labelmill_answers": 1, "images": [{}]}', r"damaged at images\.0\.id"),
    ],
)
def test_damaged_answers_stop_a_run_before_any_work(toy, tmp_path, text, message):
    (tmp_path / "out/answers.json").write_text(text)
    make_source(tmp_path / "source", 1, start=500)
    with pytest.raises(LabelmillError, match=message):
        toy(pool=NoWork())


def test_answers_of_format_1_are_read(toy, tmp_path):
    boxed = {"id": "bee/00001.jpg", "boxes": [{"name": "wing", "box": [1, 2, 9, 8], "crowd": False}]}
    images = [{"id": "ant/00000.jpg", "answers": [{"name": "red", "right": True}], "original": "cat"}, boxed]
    (tmp_path / "out/answers.json").write_text(
        json.dumps({"labelmill_answers": 1, "images": images}, indent=2), "utf-8-sig"
    )
    toy(1)
    found, dataset = sources(tmp_path / "out"), labelmill.open_dataset(tmp_path / "out")
    assert [*found["ant/00000.jpg"].items()] == [("cat", "human"), ("red", "human")]
    assert found["bee/00001.jpg"] == {"bee": "original", "wing": "human"} and dataset.classes[-1] == "wing"
    key = next(row["key"] for row in dataset.annotations() if row["id"] == "ant/00000.jpg")
    with tarfile.open(dataset.tar_url(0)) as tar:
        assert int(tar.extractfile(f"{key}.cls").read()) == dataset.classes.index("cat")


@pytest.mark.slow
@pytest.mark.parametrize("flow", ["relabel-imagenet", "tag-images"])
def test_answers_calibrate_the_scores_without_a_model(flow, serve, tiny_backbones, tiny_grounders, tmp_path):
    (tmp_path / "siglip").mkdir()
    make_source(tmp_path / "source", 30, side=48)
    for path in tmp_path.glob("source/*/*.jpg"):
        next(iter(random_models.photos(1))).rotate(7 * int(path.stem)).resize((72, 56)).save(path)
        path.with_suffix(".txt").write_text("a dog")
    sections = {
        "scorer": {"model": random_models.clip(tmp_path / "siglip", siglip=True)},
        "run": {"precision": "float32"},
    }
    if flow == "tag-images":
        sections |= {
            "vocabulary": {"fixed": "dog"},
            "clean": {"grounder": tiny_grounders["owlv2"]},
            "decide": {"threshold": 0},
        }
    else:
        sections |= {"features": {"model": tiny_backbones["dinov2"], "size": 56}, "labeler": {"min_images": 99}}
        sections |= {"decide": {"threshold": 1e-4, "strategy": "hard", "add": "nothing"}}

    def scores():
        rows = labelmill.open_dataset(tmp_path / "out").annotations()
        return {
            row["id"]: sorted(
                one["score"] for one in (*row["dropped"], *row["regions" if flow != "tag-images" else "labels"])
            )
            for row in rows
        }

    label_here(flow, tmp_path / "source", tmp_path / "out", **sections)
    before, (asked, _) = scores(), answer(serve(tmp_path / "out"), lambda label: True)
    summary = label_here(flow, tmp_path / "source", tmp_path / "out", NoWork(), **sections)
    others = [
        pair
        for name, own in scores().items()
        if all(one["id"] != name for one in asked)
        for pair in zip(before[name], own)
    ]
    assert f"calibrated on {len(asked)} answers" in summary.basis and summary.quality["precision"][1] == 1
    assert all(new >= old for old, new in others) and any(new > old for old, new in others)


@pytest.mark.slow
def test_answers_about_boxes_outlive_the_model(serve, tiny, tiny_grounders, tmp_path):
    make_shapes(tmp_path, 6, side=64)
    sections = tiny | {"phrases": {"fixed": "ring,block"}, "decide": {"threshold": 1e-4}}
    sections["grounder"] |= {"floor": 0, "per_phrase": 3}

    def boxes(**changed):
        label_here("ground-captions", tmp_path / "images", tmp_path / "out", **sections | changed)
        return {
            (name, one["name"], *one["box"]): one.get("source")
            for name, own in records(tmp_path / "out").items()
            for one in own["regions"]
        }

    before = boxes()
    answer(serve(tmp_path / "out"), lambda label: label["name"] == "ring")
    said = json.loads((tmp_path / "out/answers.json").read_text())["images"]
    right, wrong = (
        {(image["id"], one["name"], *one["box"]) for image in said for one in image["answers"] if one["right"] == kind}
        for kind in (True, False)
    )
    assert right and wrong and right | wrong <= before.keys() and wrong.isdisjoint(boxes(decide={"threshold": 0}))
    for changed in ({"decide": {"threshold": 1}}, {"grounder": {"model": tiny_grounders["grounding-dino"]}}):
        assert {box for box, source in boxes(**changed).items() if source == "human"} == right


def region(name, left, **more):
    return {
        "name": name,
        "index": ["cat", "dog"].index(name),
        "score": 0.6,
        "box": [left, 0, left + 10, 10],
        "span": [2, 5],
        "mask": None,
    } | more


def overruled(regions, per_box=True, labels=(), **said):
    return Overruling(Verdict([*labels], regions), {"cat": 0, "dog": 1}, per_box, True).by(
        AnsweredImage(id="a", **said)
    )


def test_a_wrong_box_takes_only_its_near_copies_with_it():
    wrong = [Answer(name="cat", box=[0, 0, 10, 10], right=False)]
    found = overruled([region("cat", 0.5), region("cat", 3), region("dog", 0)], answers=wrong)
    assert found.regions == [region("cat", 3), region("dog", 0)] and found.reason is None
    assert overruled([region("cat", 0)], answers=wrong).reason == NOTHING_LEFT


def test_a_finished_image_has_the_persons_boxes_for_the_classes_that_they_knew():
    drawn = [DrawnBox(name="cat", box=[40, 0, 50, 10]), DrawnBox(name="unlisted", box=[0, 0, 5, 5])]
    found = overruled([region("cat", 0), region("dog", 20)], boxes=drawn, classes=["cat"])
    assert found.regions == [region("cat", 40, score=1, source="human"), region("dog", 20)]
    assert [(one["name"], one["source"]) for one in found.labels] == [("cat", "human"), ("dog", "region")]
    assert overruled([region("cat", 0)], boxes=[], classes=["cat", "dog"]).reason is None


def test_a_region_that_the_person_leaves_keeps_its_mask_and_one_that_they_remove_takes_its_label():
    labels = [{"name": name, "source": "region"} for name in ("cat", "dog")]
    found = overruled(
        [region("cat", 0, mask="m"), region("dog", 20)], False, labels, boxes=[DrawnBox(name="cat", box=[0, 0, 10, 10])]
    )
    assert [(one["name"], one["source"]) for one in found.labels] == [("cat", "human")] and found.regions[0][
        "mask"
    ] == "m"
