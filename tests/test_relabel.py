"""relabel-imagenet from source to dataset, with real weights where they can be had."""

import json
import shutil
import subprocess
import sys
from functools import partial

import httpx
import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageOps
from pycocotools import mask as coco
from pycocotools.coco import COCO

import labelmill
from labelmill.errors import LabelmillError
from labelmill.models.relabel.teacher import read_relabel_map
from labelmill.settings.relabel import DecideSettings, RelabelSettings
from labelmill.storage import masks
from labelmill.storage.samples import Sample
from labelmill.tasks.pipeline.classes import Classes, classes_of
from labelmill.tasks.relabel.ambiguity import count_partners
from labelmill.tasks.relabel.decide import decide
from tests.helpers import (
    assert_accounts_for,
    command,
    listening_addresses,
    make_source,
    photo,
    records,
    rejects,
    train_here,
)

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


@pytest.mark.slow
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


def test_a_wrong_original_label_is_the_top_suspect(trained, tmp_path):
    for name, subject in (("cat/right", "chelsea"), ("rocket/wrong", "coffee"), ("coffee/right", "coffee")):
        save(variant(subject, 77), tmp_path / f"source/{name}.jpg")
    labelmill.relabel_imagenet(tmp_path / "source", tmp_path / "out", labeler={"path": trained[0] / "out"}, **QUICK)
    rows = labelmill.open_dataset(tmp_path / "out").annotations()
    assert [(row["id"], row["likelier_label"]) for row in rows if row["suspicion"] > 0.5] == [
        ("rocket/wrong.jpg", "coffee")
    ]
    assert "Likelier: coffee" in (tmp_path / "out/report.html").read_text()


def test_the_labelers_maps_and_its_mask_filter_find_each_half_of_the_pair(trained, tmp_path, capsys):
    dataset = trained[0] / "out"
    assert command(capsys, "export", dataset, "--format", "label-maps", "--output", tmp_path / "maps")[0] == 0
    assert torch.load(tmp_path / "maps/cat/pair.pt").shape == (2, 3, 15, 15)
    logits = read_relabel_map((tmp_path / "maps/cat/pair.pt").read_bytes(), 3)
    assert [part.mean((0, 1)).argmax() for part in (logits[:, :7], logits[5:10, 10:14])] == [0, 1]

    halves = [{"id": x, "image_id": 1, "segmentation": [[x, 0, x + 240, 0, x + 240, 180, x, 180]]} for x in (0, 240)]
    (tmp_path / "in.json").write_text(
        json.dumps({"images": [{"id": 1, "file_name": "cat/pair.png"}], "annotations": halves})
    )
    arguments = ["filter-masks", dataset, "--masks", tmp_path / "in.json", "--images", trained[0] / "source"]
    assert command(capsys, *arguments, "--output", tmp_path / "in.json")[0] == 1
    assert "Kept 0 of 2" in command(capsys, *arguments, "--output", tmp_path / "kept.json", "--threshold", 1.1)[1]
    command(capsys, *arguments, "--output", tmp_path / "kept.json")
    assert [one["labeler_class"] for one in json.loads((tmp_path / "kept.json").read_text())["annotations"]] == [
        "cat",
        "coffee",
    ]


def test_the_search_prefers_a_tau_that_finds_the_object(tmp_path, capsys):
    scene, mask = Image.new("RGB", (300, 300), "white"), Image.new("L", (300, 300))
    scene.paste(photo("chelsea").resize((160, 140)), (60, 90))
    mask.paste(255, (60, 90, 220, 230))
    save(scene, tmp_path / "images/a.jpg"), save(mask, tmp_path / "masks/a.png")
    settings = ["features.size=224", 'search.features=["values"]', "search.taus=[0.99, 0.2]", "search.pooled=1"]
    out = command(
        capsys, "tune-maskcut", "--truth", tmp_path / "masks", "--images", tmp_path / "images", "--set", *settings
    )[1]
    assert "reach 1.000" in out and 'maskcut.cuts=[{"feature": "values", "tau": 0.2, "n": 3}]' in out


@pytest.mark.slow
def test_the_page_ranks_a_dragged_box_and_takes_a_word_on_suspects(trained, page, tmp_path):
    save(side_by_side(), tmp_path / "images/<b>pair.png")
    arguments = [
        "annotate",
        shutil.copytree(trained[0] / "out", tmp_path / "out"),
        "--images",
        tmp_path / "images",
        "--output",
        tmp_path / "boxes.json",
    ]
    server = psutil.Popen([sys.executable, "-m", "labelmill", *arguments], stdout=subprocess.PIPE, text=True)
    try:
        url = server.stdout.readline().split()[1]
        assert listening_addresses(server) == {"127.0.0.1"}
        assert httpx.get(url.rsplit("/", 2)[0] + "/about").status_code == 404
        assert httpx.put(f"{url}images/0", json={}, headers={"Origin": "http://elsewhere.invalid"}).status_code == 403
        page.goto(url)
        page.get_by_text("<b>pair.png").wait_for()
        frame = page.locator("#picture").bounding_box()
        for left, name in ((0.05, "cat"), (0.55, "coffee")):
            page.mouse.move(frame["x"] + left * frame["width"], frame["y"] + 0.1 * frame["height"])
            page.mouse.down()
            page.mouse.move(frame["x"] + (left + 0.4) * frame["width"], frame["y"] + 0.9 * frame["height"])
            page.mouse.up()
            page.get_by_role("button", name=f"1. {name}").click()
            page.get_by_text("Saved", exact=True).wait_for()
        page.reload()
        page.get_by_role("button", name="Remove", exact=True).first.click()
        page.keyboard.press("Enter")
        page.get_by_text("1 image finished").wait_for()

        page.click("#show-check")
        page.select_option("#kind", "suspects")
        page.get_by_role("button", name="Confirm").first.click()
        page.locator(".tile input").nth(1).fill("Rocket")
        page.keyboard.press("Enter")
        page.get_by_text("Saved as Rocket").wait_for()
    finally:
        server.terminate()
        server.communicate()
    said = json.loads((tmp_path / "out/answers.json").read_text())["images"]
    assert [one["original"] for one in said if "original" in one] == [said[1]["id"].partition("/")[0], "rocket"]
    saved = COCO(tmp_path / "boxes.json")
    (box,) = saved.anns.values()
    assert saved.cats[box["category_id"]]["name"] == "coffee" and box["bbox"] == pytest.approx(
        [264, 18, 192, 144], abs=1.5
    )


@pytest.mark.slow
def test_training_waits_for_labels_that_pass_the_gate(trained, tmp_path):
    def run(present, least):
        boxes = [
            {"id": n, "image_id": 1, "category_id": name, "bbox": [0, 0, 240, 180]} for n, name in enumerate(present)
        ]
        images = [{"id": 1, "file_name": "pair.png", "width": 480, "height": 180}]
        truth = {
            "images": images,
            "annotations": boxes,
            "categories": [{"id": name, "name": name} for name in SUBJECTS],
        }
        (tmp_path / "truth.json").write_text(json.dumps(truth))
        label = {"labeler": {"path": str(trained[0] / "out")}, "features": QUICK["features"]}
        steps = {"label": label, "train": {"model": {"name": "test_resnet"}, "train": {"batch_size": 2}}}
        settings = {
            "steps": steps,
            "gate": {"truth": tmp_path / "truth.json", "precision": 0, "recall": 0, "min_labels": least},
            "train": {"epochs": 1},
            "run": QUICK["run"],
        }
        return labelmill.label_check_train(tmp_path / "source", tmp_path / "out", **settings)

    save(side_by_side(), tmp_path / "source/cat/pair.png")
    with pytest.raises(LabelmillError, match=r"nothing was trained.*scores only 1 of its labels"):
        run(["cat", "coffee"], 30)
    assert not (tmp_path / "out/trained").exists()
    run(["cat", "coffee"], 1)
    (source,) = json.loads((tmp_path / "out/metrics.json").read_text())["lineage"]["sources"]
    assert (source["source"], source["version"], source["samples"]) == (
        str(tmp_path / "out/dataset/index-v1.json"),
        "v1",
        1,
    )
    assert labelmill.load_predictor(tmp_path / "out").names == list(SUBJECTS)


def test_imagenets_classes_get_clips_unambiguous_prompts():
    classes = classes_of(["n02012849"])
    assert (classes.names[134], classes.prompts()[134]) == ("crane (n02012849)", "crane bird")


def test_partners_are_counted_without_the_sources_own_images(tmp_path):
    names = classes_of(["n02085620"]).names
    (tmp_path / "real.json").write_text(json.dumps([[1, 2]] * 8 + [[1]] * 2 + [[2]] * 30))
    ambiguity = count_partners(str(tmp_path / "real.json"), names, ["x_val_00000001.JPEG", "x_val_00000002.JPEG"])
    assert ambiguity.partners == {1: {2: 0.75}}
    assert ambiguity.propagated({1: 0.8, 2: 0.1}) == {2: pytest.approx(0.7)} and ambiguity.propagated({2: 1}) == {}
    assert ambiguity.passing({1: 0.8}, {2: 0.05}) == {2: 0.8} and ambiguity.passing({1: 0.8}, {}) == {}


@pytest.mark.slow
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
    assert "Kept the labeler that an earlier run fitted on 12" in summary.notes[0]
    summary, refitted = relabel(refit=True)
    assert refitted != first and "The labeler was trained" in summary.notes[0]
    assert summary.steps["Find objects"].computed == 0


@pytest.mark.slow
def test_the_paper_preset_on_tiny_backbones_with_relabels_maps(engine, tiny_backbones, tmp_path):
    wordnet = {"n01440764": 0, "n02123045": 281}
    ids = make_source(tmp_path / "source", 25, classes=tuple(wordnet), side=64)
    for name in ids:  # in plain noise, random backbones find a mask only by chance
        image = Image.open(tmp_path / "source" / name)
        image.paste("white" if wordnet[name[:9]] else "black", (16, 16, 48, 48))
        image.save(tmp_path / "source" / name)
    for name in ids[1:]:
        logits = torch.tensor([12.0, 1, 1, 1, 1])[:, None, None].expand(5, 15, 15)
        classes = torch.tensor([wordnet[name[:9]], 5.0, 6, 7, 8])[:, None, None].expand(5, 15, 15)
        (tmp_path / "maps" / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.stack([logits, classes]), (tmp_path / "maps" / name).with_suffix(".pt"))
    cuts = RelabelSettings.presets["paper"]["maskcut"]["cuts"]
    families = ("dinov3", "registers", "registers", "dino")
    relabel = partial(
        labelmill.relabel_imagenet,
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
    relabel()
    assert_accounts_for(tmp_path / "out", ids)
    assert rejects(tmp_path / "out") == {ids[0]: "it has no label map"}
    found = records(tmp_path / "out").values()
    assert all(record["labels"][0]["index"] == wordnet[record["id"][:9]] for record in found)
    assert {region["index"] for record in found for region in record["regions"]} == {0, 281}
    index = labelmill.open_dataset(tmp_path / "out").index
    assert index["classes"][281] == "tabby"

    shutil.copy(tmp_path / "maps" / ids[2].replace(".jpg", ".pt"), tmp_path / "maps" / ids[0].replace(".jpg", ".pt"))
    relabel()
    assert labelmill.open_dataset(tmp_path / "out").index["lineage"]["fitted"] == index["lineage"]["fitted"]
    model = {"name": "test_resnet", "resolution": 32}
    train = {"epochs": 1, "batch_size": 5, "targets": "maps", "maps": tmp_path / "maps"}
    assert (
        train_here(
            "train-classifier", tmp_path / "out", tmp_path / "run", preset="paper", model=model, train=train
        ).images
        == 25
    )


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
    row |= {"suspicion": 0.1, "likely_classes": [1], "likely_scores": [0.8]}
    verdict = decide(DecideSettings(**settings), Classes(list("abcd"), list("abcd")), Sample("x", label="a"), row)
    assert {label["name"]: label["score"] for label in verdict.labels} == labels
    assert (len(verdict.regions), len(verdict.dropped)) == (regions, 5 - regions)
