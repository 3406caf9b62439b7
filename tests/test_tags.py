"""tag-images, train-ram and bootstrap-ram."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image

import labelmill
from labelmill.errors import LabelmillError
from labelmill.models.shared.calibration import nearest_calibration
from labelmill.models.tags.terms import TermFinder
from labelmill.settings.tags import VocabularySettings
from labelmill.storage.model_file import open_model
from labelmill.storage.samples import Sample
from labelmill.tasks.tags.decide import FAILS, NO_REGION, OUTLYING, Rules, decide
from labelmill.tasks.tags.fit_vocabulary import Counts, from_captions
from labelmill.tasks.tags.outliers import cluster_regions
from labelmill.tasks.tags.vocabulary import Tag, Vocabulary, read_tags
from tests.helpers import assert_accounts_for, command, make_source, photo, records, train_here, weights_of

ONE = {"run": {"workers": 1}}
CLEANING = nearest_calibration("tag-images", []).weights["cleaning"]


@pytest.fixture(scope="module")
def terms():
    finder = TermFinder("en_core_web_sm")
    return lambda *captions: [[term._asdict() for term in some] for some in finder.terms(list(captions))]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two dogs ran on the beach.", {"dog": "object", "run": "action", "beach": "scene"}),
        ("A man eats a hot dog", {"man": "object", "eat": "action", "hot dog": "object"}),
        ("A small dog runs.", {"dog": "object", "run": "action", "small": "attribute"}),
        ("The car is red.", {"car": "object", "red": "attribute"}),
        ("An orange cat on a couch", {"cat": "object", "orange (attribute)": "attribute", "sofa": "object"}),
        ("A photo of a horse with no saddle", {"horse": "object"}),
        ("", {}),
    ],
)
def test_a_caption_is_parsed_into_tags_of_four_kinds(terms, caption, expected):
    found = terms(caption)
    vocabulary = Vocabulary(from_captions(Counts(found), VocabularySettings(everyday=False), 1))
    assert {tag.name: tag.kind for tag in vocabulary.tags} == expected


def test_synonyms_and_rare_compounds_count_together_before_the_cut(terms):
    found = terms("a bike and a bike", "two bicycles", "A police horse walks.", "A race horse is there.", "a zeppelin")
    tags = from_captions(Counts(found), VocabularySettings(everyday=False, min_images=2), 5)
    assert [(tag.name, tag.images) for tag in tags] == [("bicycle", 2), ("horse", 2)]
    vocabulary = Vocabulary(
        [Tag("Skis", "object"), Tag("dog", "object"), Tag("hot-dog", "object"), Tag("orange", "object")]
    )
    assert list(map(vocabulary.parsed, terms("one ski", "hot dogs", "an orange dog"))) == [[0], [2], [1]]


def test_the_vocabulary_survives_a_spreadsheet(tmp_path):
    tags = [Tag("=sum", "object", ("a b", "c")), Tag("café, noir", "scene")]
    (tmp_path / "ours.csv").write_bytes(Vocabulary(tags).as_csv())
    (tmp_path / "saved.csv").write_text(
        "Name;Kind;Synonyms\r\n'=sum;Object;a b | c\r\n;;\r\ncafé, noir ;scene;\r\n", "utf-8-sig"
    )
    assert (
        read_tags(str(tmp_path / "ours.csv"), "utf-8-sig")
        == read_tags(str(tmp_path / "saved.csv"), "utf-8-sig")
        == tags
    )
    (tmp_path / "bad.csv").write_text("name,kind\ndog,animal\n")
    with pytest.raises(LabelmillError, match="dog: the kind 'animal'"):
        read_tags(str(tmp_path / "bad.csv"), "utf-8")


def test_clusters_do_not_depend_on_the_order_of_images():
    random = np.random.default_rng(0)
    images = [(f"{number}.jpg", [0, 1, 1], random.normal(size=(3, 8)).astype(np.float16)) for number in range(90)]
    first, second = cluster_regions(images), cluster_regions(reversed(images))
    assert all(
        np.array_equal(first[tag].centres, second[tag].centres) and first[tag].limit == second[tag].limit
        for tag in (0, 1)
    )


def judged(rules, regions, odds=-1.0, kind="object"):
    """The fate of a tag that the caption names. A region is its odds and its outlier score."""
    row = {"caption_tags": [[0]], "new_caption": None, "candidates": [0], "odds": [odds]}
    row |= {
        "region_tags": [0] * len(regions),
        "confidences": [0.5] * len(regions),
        "corners": [[0, 0, 9, 9]] * len(regions),
    }
    row |= {"region_odds": [one[0] for one in regions], "outlier_scores": [one[1] for one in regions]}
    verdict = decide(rules, Vocabulary([Tag("dog", kind)]), Sample("a", captions=["a dog"]), row)
    assert verdict.fields["caption_tags"] == [[0]]
    return "kept" if verdict.labels else verdict.dropped[0]["reason"]


def test_the_papers_rules():
    rules = Rules(0.5, True, 0.3, CLEANING)
    assert (
        judged(rules, [(1, 2), (-1, 0.5), (1, 0.5)])
        == judged(rules, [], odds=1)
        == judged(rules, [], kind="scene")
        == "kept"
    )
    assert [judged(rules, regions) for regions in ([(1, 2), (-1, 0.5)], [(-1, None)], [])] == [
        OUTLYING,
        FAILS,
        NO_REGION,
    ]
    assert judged(rules._replace(threshold=0), []) == judged(rules._replace(box_confidence=None), []) == "kept"
    assert judged(Rules(0.7, False, 0.1, CLEANING), [(1, 2)]) == "kept"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    captions = {
        "chelsea": "A cat and a bicycle.",
        "coffee": "A drink on a wooden table",
        "astronaut": "=A woman smiling",
        "rocket": "",
    }
    for name, caption in captions.items():
        photo(name).save(folder / f"{name}.jpg")
        (folder / f"{name}.txt").write_text(caption)
    (folder / "broken.jpg").write_text("<html>")
    return folder


SMALL = {"vocabulary": {"everyday": False, "include": "cup,rocket,giraffe"}, **ONE}


def names(record):
    return {label["name"]: label["source"] for label in record["labels"]}


@pytest.mark.slow
def test_real_models_add_what_a_caption_misses_and_remove_what_it_invents(
    engine, siglip, owlvit, photos, tmp_path, capsys
):
    output = tmp_path / "tags"
    labelmill.tag_images(photos, output, **SMALL)
    found = records(output)
    assert_accounts_for(output, [path.name for path in photos.glob("*.jpg")])
    assert names(found["chelsea.jpg"]) == {"cat": "caption"}
    assert names(found["coffee.jpg"]).items() >= {"cup": "generated", "wooden": "caption"}.items()
    assert not any("giraffe" in names(record) for record in found.values())
    dropped = {row["id"]: row["dropped"] for row in labelmill.open_dataset(output).annotations()}
    assert [tag["reason"] for tag in dropped["chelsea.jpg"] if tag["name"] == "bicycle"] == [NO_REGION]

    (output / "vocabulary.csv").write_text("name\nmine\n")
    again = labelmill.tag_images(photos, output, decide={"threshold": 0}, **SMALL)
    assert "bicycle" in names(records(output)["chelsea.jpg"]) and not again.steps["Find tags"].computed
    assert (output / "vocabulary.csv").read_text() == "name\nmine\n" and "has been edited" in again.notes[-1]

    classes = labelmill.open_dataset(output).classes
    for _ in range(2):
        assert command(capsys, "export", output, "--format", "ram", "--output", tmp_path / "ram.json")[0] == 0
    cat = next(one for one in json.loads((tmp_path / "ram.json").read_text()) if one["image_path"] == "chelsea.jpg")
    assert [sorted(classes[index] for index in some) for some in cat["parse_label_id"]] == [["bicycle", "cat"]]
    assert cat["caption"] == ["A cat and a bicycle."] and set(cat["union_label_id"]) >= set(cat["parse_label_id"][0])


@pytest.mark.slow
def test_a_bare_folder_takes_the_users_own_tags(engine, siglip, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    photo("chelsea").save(tmp_path / "in/=cat.jpg")
    with pytest.raises(LabelmillError, match="Give your tags"):
        labelmill.tag_images(tmp_path / "in", tmp_path / "out")
    (tmp_path / "tags.txt").write_text("Truck\r\n\r\nCat \r\n", "utf-8-sig")
    labelmill.tag_images(
        tmp_path / "in", tmp_path / "out", vocabulary={"file": tmp_path / "tags.txt"}, clean={"enabled": False}, **ONE
    )
    command(capsys, "export", tmp_path / "out", "--format", "csv", "--output", tmp_path / "tags.csv")
    (row,) = csv.DictReader((tmp_path / "tags.csv").read_text().splitlines())
    assert (row["path"], row["tags"]) == ("'=cat.jpg", "Cat") and float(row["scores"]) > 0.7
    (tmp_path / "tags.csv").write_text("path,tags,scores\nmine,,\n")
    assert command(capsys, "export", tmp_path / "out", "--format", "csv", "--output", tmp_path / "tags.csv")[0] == 1


def tiny_ram(swin, clip):
    return {"encoder": swin, "scorer": clip, "resolution": 64, "width": 64, "caption_layers": 2, "templates": 2}


@pytest.mark.slow
def test_the_whole_model_overfits_writes_captions_and_moves_to_a_higher_resolution(tiny_swin, tiny_clip, tmp_path):
    for name, colour in (("ant", "red"), ("bee", "blue")):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.new("RGB", (40, 40), colour).save(tmp_path / f"in/{name}/0.png")
    train = {"epochs": 120, "batch_size": 2, "rate": 1e-3, "validations": 1}
    summary = train_here(
        "train-ram", tmp_path / "in", tmp_path / "run", model=tiny_ram(tiny_swin, tiny_clip), train=train
    )
    assert summary.metrics == {"mAP": 1, "precision": 1, "recall": 1}
    model = {"init": tmp_path / "run", "resolution": 128}
    train_here("train-ram", tmp_path / "in", tmp_path / "larger", model=model, train={"epochs": 1, "batch_size": 2})
    assert torch.equal(weights_of(tmp_path / "run")["queries"], weights_of(tmp_path / "larger")["queries"])
    record = labelmill.load_predictor(tmp_path / "larger", decide={"caption": True})(Image.new("RGB", (9, 9), "blue"))
    assert list(names(record)) == ["bee"] and record["captions"][0]
    opened = labelmill.load_predictor(tmp_path / "larger", ["Bee", "a new tag"], decide={"threshold": 0})
    assert set(names(opened(Image.new("RGB", (9, 9))))) == {"Bee", "a new tag"}


def test_official_weights_are_imported_with_their_tags_and_thresholds(tmp_path, capsys):
    from labelmill.models.ram.network import Ram, RamArchitecture
    from tests.models.test_ram import SWIN, official_weights

    torch.save({"model": official_weights(Ram(RamArchitecture(SWIN, 96, 32, 64, 2, 50)))}, tmp_path / "ram.pth")
    (tmp_path / "tags.txt").write_text("a\nb\nc\nd\ne\nf\n")
    (tmp_path / "short.txt").write_text("0.5\n")
    (tmp_path / "thresholds.txt").write_text("0\n1.0\n0\n1\n1\n1")
    arguments = [
        "import",
        tmp_path / "ram.pth",
        "--output",
        tmp_path / "run",
        "--tags",
        tmp_path / "tags.txt",
        "--thresholds",
    ]
    assert "It has 6 tags" in command(capsys, *arguments, tmp_path / "short.txt")[2]
    assert command(capsys, *arguments, tmp_path / "thresholds.txt")[0] == 0
    assert set(names(labelmill.load_predictor(tmp_path / "run")(photo("chelsea")))) == {"a", "c"}


@pytest.mark.slow
def test_the_papers_whole_loop_runs_and_resumes(engine, tiny_swin, tiny_clip, tiny_grounders, tmp_path):
    for name in make_source(tmp_path / "in", 6, side=64):
        (tmp_path / "in" / name).with_suffix(".txt").write_text(f"a red {name[:3]} sits on a beach")
    settings = {
        "preset": "paper",
        "model": tiny_ram(tiny_swin, tiny_clip),
        "train": {"epochs": 1, "batch_size": 3},
        **ONE,
    }
    settings |= {"vocabulary": {"everyday": False}, "clean": {"grounder": tiny_grounders["grounding-dino"]}}
    settings |= {"finetune": {"resolution": 96, "epochs": 1, "batch_size": 3}}
    summary = labelmill.bootstrap_ram(tmp_path / "in", tmp_path / "out", **settings)
    assert list(summary.parts) == ["Parse", "Train the baseline", "Generate", "Clean", "Retrain", "Fine-tune"]
    assert open_model(str(tmp_path / "out")).metadata["architecture"]["side"] == 96
    assert all(
        len(record["captions"]) == len(record["caption_tags"]) == 2
        for record in records(tmp_path / "out/cleaned").values()
    )
    again = labelmill.bootstrap_ram(tmp_path / "in", tmp_path / "out", **settings)
    assert not any(
        title in part.steps and part.steps[title].computed
        for part in again.parts.values()
        for title in ("Train", "Find tags", "Find boxes")
    )


def test_a_named_person_needs_a_box_but_not_the_scorers_vote():
    vocabulary = Vocabulary([Tag("man", "object"), Tag("kite", "object")])
    row = {"caption_tags": [[0, 1]], "new_caption": None, "candidates": [0, 1], "odds": [-5.0, -5.0]}
    boxes = {"region_tags": [0, 1], "confidences": [0.1, 0.1], "region_odds": [-5.0, -5.0], "outlier_scores": [0, 0]}
    boxed, bare = (
        decide(
            Rules(0.7, False, 0.1, CLEANING), vocabulary, Sample("a", captions=["a man with a kite"]), row | regions
        ).labels
        for regions in (boxes | {"corners": [[0, 0, 9, 9]] * 2}, {})
    )
    assert [label["name"] for label in boxed] == ["man"] and bare == []
