"""relabel-imagenet from source to dataset, with real weights where they can be had."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from pycocotools import mask as coco

import labelmill
from labelmill.errors import LabelmillError
from labelmill.settings.relabel import DecideSettings, RelabelSettings
from labelmill.storage import masks
from labelmill.storage.samples import Sample
from labelmill.tasks.classes import Classes, classes_of
from labelmill.tasks.relabel.decide import decide
from tests.helpers import assert_accounts_for, make_source, photo, records, rejects

QUICK = {"features": {"size": 224}, "run": {"workers": 1}}
SUBJECTS = {"cat": "chelsea", "coffee": "coffee", "rocket": "rocket"}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def variant(name, number):
    random = np.random.default_rng(number)
    image = ImageOps.crop(photo(name), tuple(random.integers(0, 50, 4).tolist())).resize((240, 180))
    return ImageOps.mirror(image) if number % 2 else image


def side_by_side():
    pair = Image.new("RGB", (480, 180))
    pair.paste(variant("chelsea", 99), (0, 0))
    pair.paste(variant("coffee", 99), (240, 0))
    return pair


def assert_both_found_on_their_own_masks(record):
    assert [label["name"] for label in record["labels"] if label["score"] >= 0.5] == ["cat", "coffee"]
    for name, half in (("cat", slice(0, 240)), ("coffee", slice(240, 480))):
        region = next(region for region in record["regions"] if region["name"] == name)
        mask = coco.decode(region["mask"])
        assert mask.shape == (180, 480) and mask[:, half].sum() > 0.8 * mask.sum()
        assert region["box"] == list(Image.fromarray(mask).getbbox())


@pytest.fixture(scope="module")
def trained(engine, siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for label, name in SUBJECTS.items():
        for number in range(10):
            save(variant(name, number), folder / f"source/{label}/{number}.jpg")
    save(side_by_side(), folder / "source/cat/pair.png")
    for name, size in {"pixel": (1, 1), "strip": (10_000, 20), "flat": (300, 200)}.items():
        save(Image.new("RGB", size, "teal"), folder / f"source/rocket/{name}.png")
    return folder, labelmill.relabel_imagenet(folder / "source", folder / "out", **QUICK)


def test_two_objects_get_two_labels_and_one_object_gets_one(trained):
    folder, summary = trained
    found = records(folder / "out")
    assert_both_found_on_their_own_masks(found["cat/pair.png"])
    assert summary.added_labels == 1 and "The labeler was trained" in summary.notes[0]
    for name in ("pixel", "strip", "flat"):
        record = found[f"rocket/{name}.png"]
        assert record["regions"] == [] and record["labels"] == [
            {"name": "rocket", "index": 2, "score": 1, "source": "original"}
        ]


def test_the_report_shows_its_pictures_and_needs_nothing_else(trained, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{trained[1].report}")
    assert page.eval_on_selector_all("img", "all => all.length > 12 && all.every(img => img.naturalWidth > 0)")
    assert (
        page.locator("section", has_text="The most confident additions")
        .locator(".focus")
        .inner_text()
        .startswith("coffee")
    )
    assert page.get_by_text("cat + coffee").count() == 1 and page.get_by_text("The labeler was trained").count() == 1
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{trained[1].report}"]


def test_a_saved_labeler_labels_another_source(trained, tmp_path):
    save(side_by_side(), tmp_path / "source/cat/pair.png")
    brought = {"labeler": {"path": trained[0] / "out"}}
    labelmill.relabel_imagenet(tmp_path / "source", tmp_path / "out", **brought, **QUICK)
    assert_both_found_on_their_own_masks(records(tmp_path / "out")["cat/pair.png"])
    with pytest.raises(LabelmillError, match=r"features\.size=224"):
        labelmill.relabel_imagenet(tmp_path / "source", tmp_path / "other", **brought)
    save(side_by_side(), tmp_path / "source/dog/pair.png")
    with pytest.raises(LabelmillError, match=r"lacks 1 of the source's classes, such as 'dog'"):
        labelmill.relabel_imagenet(tmp_path / "source", tmp_path / "other", **brought, **QUICK)


def test_the_labeler_is_kept_when_images_are_added_unless_asked(engine, tiny_backbones, tmp_path):
    def relabel(**run):
        features = {"model": tiny_backbones["dinov2"], "size": 56}
        summary = labelmill.relabel_imagenet(
            tmp_path / "source", tmp_path / "out", features=features, scorer={"model": None}, run={"workers": 1, **run}
        )
        return summary, labelmill.open_dataset(tmp_path / "out").index["lineage"]["fitted"]["labeler"]

    make_source(tmp_path / "source", 12)
    summary, first = relabel()
    assert "Too little data" in summary.notes[0] and "Too little data" in (tmp_path / "out/report.html").read_text()
    make_source(tmp_path / "source", 24, start=12)
    summary, kept = relabel()
    assert (summary.version, kept, summary.steps["Find objects"].computed) == ("v1", first, 24)
    assert "kept from an earlier run" in summary.notes[0]
    summary, refitted = relabel(refit=True)
    assert refitted != first and "The labeler was trained" in summary.notes[0]
    assert summary.steps["Find objects"].computed == 0


def test_the_paper_preset_on_tiny_backbones_with_relabels_maps(engine, tiny_backbones, tmp_path):
    wordnet = {"n01440764": 0, "n02123045": 281}
    ids = make_source(tmp_path / "source", 25, classes=tuple(wordnet), side=64)
    for name in ids[1:]:
        logits = torch.tensor([12.0, 1, 1, 1, 1])[:, None, None].expand(5, 15, 15)
        classes = torch.tensor([wordnet[name[:9]], 5.0, 6, 7, 8])[:, None, None].expand(5, 15, 15)
        (tmp_path / "maps" / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.stack([logits, classes]), (tmp_path / "maps" / name).with_suffix(".pt"))
    cuts = RelabelSettings.presets["paper"]["maskcut"]["cuts"]
    families = ("dinov3", "registers", "registers", "dino")
    labelmill.relabel_imagenet(
        tmp_path / "source",
        tmp_path / "out",
        preset="paper",
        features={"model": tiny_backbones["dinov3"], "size": 64},
        maskcut={
            "cuts": [
                cut | {"model": tiny_backbones[name], "size": cut["size"] // 6} for cut, name in zip(cuts, families)
            ]
        },
        teacher={"maps": tmp_path / "maps"},
        run={"workers": 1},
    )
    assert_accounts_for(tmp_path / "out", ids)
    assert rejects(tmp_path / "out") == {ids[0]: "it has no label map"}
    found = records(tmp_path / "out").values()
    assert all(record["labels"][0]["index"] == wordnet[record["id"][:9]] for record in found)
    assert {region["index"] for record in found for region in record["regions"]} == {0, 281}
    assert json.loads((tmp_path / "out/index.json").read_text())["classes"][281] == "tabby"


def test_wordnet_ids_get_imagenets_indices_and_distinct_names():
    classes = classes_of(["n02085620", "n03126707"])
    assert (classes.indices["n02085620"], classes.names[151], len(set(classes.names))) == (151, "Chihuahua", 1000)
    assert classes_of(["001.Black_footed_Albatross", "7"]).prompts() == ["Black footed Albatross", "7"]


@pytest.mark.parametrize(
    ("settings", "labels", "regions"),
    [
        ({}, {"a": 1, "b": 0.8, "c": 0.3}, 3),
        ({"threshold": 0}, {"a": 1, "b": 0.8, "c": 0.3, "d": 0.01}, 5),
        ({"strategy": "hard"}, {"a": 1, "b": 1}, 2),
        ({"add": "predicted"}, {"b": 0.8, "a": 0.6, "c": 0.45}, 3),
        ({"add": "nothing", "threshold": 0.7}, {"b": 0.8}, 1),
    ],
)
def test_label_strategies(settings, labels, regions):
    row = {"width": 2, "height": 2, "masks": [masks.encode(np.eye(2, dtype=bool), (2, 2))["counts"]] * 5}
    row |= {"mask_classes": [0, 1, 1, 2, 3], "mask_scores": [0.6, 0.8, 0.7, 0.3, 0.01]}
    row |= {"mask_repeats": [False, False, True, False, False], "predicted_class": 2, "predicted_score": 0.45}
    verdict = decide(DecideSettings(**settings), Classes(list("abcd"), list("abcd")), Sample("x", label="a"), row)
    assert {label["name"]: label["score"] for label in verdict.labels} == labels
    assert (len(verdict.regions), len(verdict.dropped)) == (regions, 5 - regions)
