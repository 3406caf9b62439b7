"""ground-captions with a class list, and with examples."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import labelmill
from benchmarks.shapes import NAMES, make_shapes
from labelmill.errors import LabelmillError
from labelmill.storage.boxes import iou
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.decide import DECOY, DOUBTFUL, ObjectRules
from labelmill.tasks.ground.objects.tiles import tiles_for
from tests.helpers import NoWork, assert_accounts_for, label_here, photo, records

CUP = [172, 18, 410, 305]  # in the photograph of coffee


def ground(source, output, pool=None, **sections):
    return label_here("ground-captions", source, output, pool, **sections)


@pytest.mark.slow
def test_names_with_prompts_and_a_decoy(owlvit, siglip, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in ("coffee", "chelsea", "astronaut"):
        photo(name).save(source / f"{name}.jpg")
    Image.new("RGB", (300, 200), "grey").save(source / "blank.jpg")
    rows = ["name;prompts;keep", "giraffe;;", "person;;FALSE", "drinkware;coffee cup|mug;", "cat;;", "dog;;"]
    (tmp_path / "classes.csv").write_text("\r\n".join(rows), "utf-8-sig")
    summary = ground(source, tmp_path / "out", phrases={"file": tmp_path / "classes.csv"})

    found = records(tmp_path / "out")
    names = {image: [(one["name"], one["index"]) for one in record["regions"]] for image, record in found.items()}
    assert names == {
        "coffee.jpg": [("drinkware", 2)],
        "chelsea.jpg": [("cat", 3)],
        "astronaut.jpg": [],
        "blank.jpg": [],
    }
    assert iou(found["coffee.jpg"]["regions"][0]["box"], CUP) > 0.7
    assert labelmill.open_dataset(tmp_path / "out").index["quality"] is None and not summary.warning
    assert "The quality is unknown" in Path(summary.report).read_text()
    labelmill.export(tmp_path / "out", "yolo", tmp_path / "yolo")
    exported = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["names"]
    assert [exported[index] for index in range(5)] == ["giraffe", "person", "drinkware", "cat", "dog"]

    with pytest.raises(LabelmillError, match=r"^The names find next to nothing.*examples\.path"):
        ground(source, tmp_path / "nothing", phrases={"fixed": "platelet"})


@pytest.mark.slow
def test_examples_teach_names_that_mean_nothing(owlvit, siglip, tmp_path):
    def renamed(path):
        content = json.loads(path.read_text())
        used = sorted({one["category_id"] for one in content["annotations"]})
        content["categories"] = [{"id": number, "name": f"part {number}"} for number in used]
        path.write_text(json.dumps(content))
        return path

    shapes = ["red circle", "green square", "blue triangle"]
    source, examples = (renamed(make_shapes(tmp_path / str(count), count, count, shapes)) for count in (6, 10))
    summary = ground(source, tmp_path / "out", examples={"path": examples})
    f1, quality = labelmill.evaluate(tmp_path / "out", source).figures["f1"], summary.quality
    assert f1 > 0.85 and quality["f1"][0] <= f1 and quality == labelmill.open_dataset(tmp_path / "out").index["quality"]
    assert f"Quality: F1 {quality['f1'][1]:.2f}" in Path(summary.report).read_text()

    strict = ground(source, tmp_path / "out", NoWork(), examples={"path": examples}, decide={"precision": 0.95})
    assert labelmill.evaluate(tmp_path / "out", source).figures["precision"] >= 0.9
    assert 0 < strict.kept_regions <= summary.kept_regions


@pytest.mark.parametrize("grounder", ["owlv2", "grounding-dino"])
def test_examples_in_the_source_keep_their_boxes_however_it_is_sharded(tiny, tiny_grounders, tmp_path, grounder):
    content = json.loads((source := make_shapes(tmp_path, 7, side=64)).read_text())
    taught = {image["id"]: image["file_name"] for image in content["images"][:4]}
    boxes = [one for one in content["annotations"] if one["image_id"] in taught]
    (path := tmp_path / "mine.json").write_text(
        json.dumps(content | {"images": content["images"][:4], "annotations": boxes})
    )
    settings = tiny | {"examples": {"path": path}, "grounder": {"model": tiny_grounders[grounder], "floor": 0}}
    settings["decide"] = {"threshold": 1e-4}
    ground(source, tmp_path / "a", **settings)
    ground(source, tmp_path / "b", **settings | {"run": tiny["run"] | {"shard_size": 2, "seed": 3}})

    found, other = records(tmp_path / "a"), records(tmp_path / "b")
    assert_accounts_for(tmp_path / "a", [image["file_name"] for image in content["images"]])
    for name, record in found.items():
        assert record["example"] == (name in taught.values())
        assert {one["source"] for one in record["regions"]} == {"human" if record["example"] else "model"}
        scores = ([one["score"] for one in own["regions"]] for own in (record, other[name]))
        assert next(scores) == pytest.approx(next(scores), abs=5e-3)
    given = [(NAMES[one["category_id"]], 1, [x, y, x + w, y + h]) for one in boxes for x, y, w, h in [one["bbox"]]]
    assert [
        (one["name"], one["score"], one["box"]) for name in taught.values() for one in found[name]["regions"]
    ] == given
    assert labelmill.evaluate(tmp_path / "a", source).figures["images"] == 3


def test_the_fit_passes_over_a_broken_image_and_is_kept_when_images_are_added(tiny, tmp_path):
    make_shapes(tmp_path, 3, side=64)
    settings = tiny | {"phrases": {"fixed": NAMES[:2]}, "decide": {"threshold": 1e-4}}
    settings["grounder"] |= {"floor": 0}
    (tmp_path / "images/broken.jpg").write_text("no picture")
    ground(tmp_path / "images", tmp_path / "out", **settings)
    before = records(tmp_path / "out")
    photo("coffee").save(tmp_path / "images/new.jpg")
    summary = ground(tmp_path / "images", tmp_path / "out", **settings)
    assert (summary.version, summary.samples, summary.rejected) == ("v1", 4, 1)
    assert before.items() <= records(tmp_path / "out").items()


def test_images_of_any_shape_can_be_tiled(tiny, tmp_path):
    sizes = {f"{width}x{height}.png": (width, height) for width, height in ((1, 1), (3000, 2), (5, 700), (90, 60))}
    (source := tmp_path / "source").mkdir()
    for name, size in sizes.items():
        photo("coffee").resize(size).save(source / name)
    tiny["grounder"] |= {"tiles": 3, "floor": 0}
    ground(source, tmp_path / "out", phrases={"fixed": "cup"}, decide={"threshold": 0}, **tiny)
    assert_accounts_for(tmp_path / "out", sizes)
    boxes = [(one["box"], sizes[name]) for name, own in records(tmp_path / "out").items() for one in own["regions"]]
    assert boxes and all(0 <= box[0] < box[2] <= size[0] and 0 <= box[1] < box[3] <= size[1] for box, size in boxes)


@pytest.mark.parametrize("taught", [False, True])
def test_a_grounder_that_proposes_nothing_is_explained(tiny, tiny_grounders, tmp_path, monkeypatch, taught):
    monkeypatch.setattr("labelmill.models.objects.proposer._FLOOR", 1.1)
    source, examples = make_shapes(tmp_path / "a", 2, seed=1, side=64), make_shapes(tmp_path / "b", 2, side=64)
    settings = {"examples": {"path": examples}} if taught else {"phrases": {"fixed": "dog"}}
    with pytest.raises(LabelmillError, match="find next to nothing"):
        ground(source, tmp_path / "out", **tiny | settings | {"grounder": {"model": tiny_grounders["grounding-dino"]}})


def moved_outside(content):
    content["annotations"][0]["bbox"] = [60, 60, 30, 30]


def in_fractions(content):
    for one in content["annotations"]:
        one["bbox"] = [edge / 64 for edge in one["bbox"]]


@pytest.mark.parametrize(
    ("edit", "settings", "message"),
    [
        (None, {"phrases": {"fixed": "unicorn"}}, "classes that the list lacks"),
        (lambda content: content["annotations"].clear(), {}, "has no object with a box"),
        (moved_outside, {}, "lies outside its 64x64 image"),
        (in_fractions, {}, "must be in pixels"),
        (lambda content: content["images"][0].update(file_name="gone.jpg"), {}, r"gone\.jpg.*examples\.images"),
        (None, {"decide": {"formulas": "ranks"}}, "do not work with decide.formulas"),
        (None, {"decide": {"precision": 0.9, "threshold": 0.5}}, "not both"),
        (None, {"examples": {}, "phrases": {"fixed": "dog"}, "decide": {"precision": 0.9}}, "needs examples.path"),
    ],
)
def test_bad_examples_are_refused_before_any_work(tmp_path, edit, settings, message):
    content = json.loads((path := make_shapes(tmp_path, 3, side=64)).read_text())
    if edit:
        edit(content)
    path.write_text(json.dumps(content))
    with pytest.raises(LabelmillError, match=message):
        ground(tmp_path / "images", tmp_path / "out", NoWork(), **{"examples": {"path": path}} | settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,keep\ndog,maybe", "keep must be true or false"),
        ("name,threshold\ndog,50", "from 0 to 1"),
        ("name,keep\ndog,false", "only decoys"),
        ("name,prompts\ndog,puppy\ndog,hound", "different rows"),
    ],
)
def test_a_bad_class_table_is_refused(tmp_path, table, message):
    (tmp_path / "classes.csv").write_text(table)
    with pytest.raises(LabelmillError, match=message):
        ground(tmp_path, tmp_path / "out", NoWork(), phrases={"file": tmp_path / "classes.csv"})


def verdict(*boxes, can_see=True):
    """Each box is its left edge, its class and its score. The classes are a dog, a cat that needs 0.8, and a decoy."""
    classes = [ListedClass.named("dog"), ListedClass.named("cat"), ListedClass("toy", ["toy"], keep=False)]
    lefts, kinds, scores = np.reshape(boxes, (-1, 3)).T
    row = {"boxes": [edge for left in lefts for edge in (left, 0, left + 0.2, 1)], "scores": scores.tolist()}
    row |= {"classes": kinds.astype(int).tolist(), "width": 100, "height": 50, "checksum": 0}
    return ObjectRules(classes, [0.3, 0.8, 0.3], 0.5, can_see, {}, True)(Sample("a"), row)


def test_thresholds_by_class_and_decoys():
    found = verdict((0, 2, 0.9), (0.3, 1, 0.7), (0, 0, 0.6), (0.6, 0, 0.5))
    assert [(one["name"], one["box"]) for one in found.regions] == [("dog", [60, 0, 80, 50])]
    assert [one["reason"] for one in found.dropped] == [DECOY, "under the threshold", "another class fits it better"]


def test_only_an_image_that_is_surely_empty_is_a_sample():
    assert [verdict(*boxes).reason for boxes in ([], [(0, 0, 0.06)], [(0, 2, 0.9), (0, 0, 0.2)])] == [None] * 3
    assert verdict((0, 0, 0.2)).reason == verdict(can_see=False).reason == DOUBTFUL


def test_tiles_need_small_objects_and_pixels_to_show():
    assert [tiles_for(*case) for case in ((0.3, 4000), (0.08, 4000), (0.02, 4000), (0.02, 800), (0.02, 400))] == [
        1,
        2,
        3,
        2,
        1,
    ]
