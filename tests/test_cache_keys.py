"""The central promise: a change reruns the stage that reads it and those after it, and nothing else.

The real stages run here in this process, on tiny models. What a change gives is compared with a run from nothing.
"""

import json
import shutil
from contextlib import ExitStack
from dataclasses import fields, replace
from importlib import resources
from unittest import mock

import pytest
import torch

import labelmill
from benchmarks import random_models
from labelmill.models.shared import calibration, word_lists
from labelmill.settings.registry import FLOWS
from tests.helpers import OwnProcess, label_here, train_here

pytestmark = pytest.mark.slow
RELABEL, GROUND, TAGS = "relabel-imagenet", "ground-captions", "tag-images"
# Each stage, with the stages and fits that read its results.
SUCCESSORS = {
    RELABEL: {
        "regions": {"teacher", "scorer", "labeler", "names"},
        "teacher": {"labeler", "names"},
        "scorer": {"labeler", "names"},
        "labeler": {"names"},
    },
    GROUND: {
        "phrases": {"boxes", "box-scores"},
        "boxes": {"box-scores"},
        "head": {"candidates", "scores", "objects"},
        "candidates": {"scores", "objects"},
        "scores": {"objects"},
    },
    TAGS: {
        "terms": {"tags", "boxes", "tag-regions", "clusters", "outliers"},
        "tags": {"boxes", "tag-regions", "clusters", "outliers"},
        "boxes": {"tag-regions", "clusters", "outliers"},
        "tag-regions": {"clusters", "outliers"},
    },
}
FITS = {"Train the labeler": "labeler", "Cluster the regions": "clusters"}
FITS |= {"Learn from the examples": "head", "Fit the scores": "scores"}
# Per setting: another value, in which a name in braces is one of `inputs`; and the first stages that must run again.
CHANGES = {
    RELABEL: {
        "run.precision": ("bfloat16", "regions teacher scorer"),
        "features.model": ("{registers}", "regions"),
        "features.size": (70, "regions"),
        "features.views": (1, "regions"),
        "maskcut.cuts": ([{"tau": 0.1}], "regions"),
        "teacher.kind": ("probe", "labeler"),
        "teacher.model": ("{teacher2}", "teacher"),
        "teacher.maps": ("{maps}", "teacher"),
        "teacher.keep": (0.1, "labeler"),
        "scorer.model": ("{siglip2}", "scorer"),
        "labeler.path": ("{labeler}", "names"),
        "labeler.min_images": (9, "labeler"),
        "labeler.hidden": (4, "labeler"),
        "labeler.folds": (3, "labeler"),
        "labeler.calibrate": (False, "labeler"),
        "train.epochs": (2, "labeler"),
        "decide.threshold": (0.3, ""),
        "decide.strategy": ("hard", ""),
        "decide.add": ("predicted", ""),
        "decide.pairs": ("{pairs}", ""),
        "decide.pairing": ("propagate", ""),
    },
    GROUND: {
        "run.precision": ("bfloat16", "boxes"),
        "phrases.fixed": (["cat"], "candidates"),
        "phrases.file": ("{names}", "candidates"),
        "examples.path": ("{examples}", "head candidates"),
        "phrases.every_caption": (True, "phrases"),
        "phrases.from_labels": (True, "boxes"),
        "phrases.parser": ("{parser}", "phrases"),
        "grounder.model": ("{grounding-dino}", "boxes"),
        "grounder.floor": (0.001, "boxes"),
        "grounder.per_phrase": (1, "boxes"),
        "scorer.model": ("{siglip2}", "box-scores"),
        "scorer.crops": (True, "box-scores"),
        "decide.threshold": (0.001, ""),
        "decide.image_threshold": (0.001, ""),
        "decide.formulas": ("confidence", ""),
        "decide.relabel": (True, ""),
        "decide.nms_iou": (0.1, ""),
        "decide.relative": (False, ""),
    },
    TAGS: {
        "run.precision": ("bfloat16", "tags boxes"),
        "vocabulary.file": ("{names}", "tags"),
        "vocabulary.fixed": (["cat", "dog"], "tags"),
        "vocabulary.include": (["dog"], "tags"),
        "vocabulary.everyday": (True, "tags"),
        "vocabulary.size": (1, "tags"),
        "vocabulary.min_images": (5, "tags"),
        "vocabulary.parser": ("{parser}", "terms"),
        "generate.enabled": (False, "tags"),
        "generate.baseline": ("{baseline}", "tags"),
        "clean.enabled": (False, ""),
        "clean.grounder": ("{grounding-dino}", "boxes"),
        "clean.formulas": ("paper", "tags boxes"),
        "scorer.model": ("{siglip2}", "tags"),
        "decide.threshold": (0.001, ""),
    },
}
# The same for ground-captions with examples.
WITH_EXAMPLES = {
    "run.precision": ("bfloat16", "head candidates"),
    "phrases.fixed": (["cat", "cup"], "head candidates"),
    "examples.path": ("{moved_examples}", "head candidates"),
    "examples.images": ("{folder}", ""),
    "grounder.model": ("{grounding-dino}", "head candidates"),
    "grounder.tiles": (2, "head candidates"),
    "grounder.floor": (0.001, "objects"),
    "grounder.per_phrase": (1, "objects"),
    "scorer.model": ("{siglip2}", "head candidates"),
    "features.model": ("{registers}", "head candidates"),
    "decide.threshold": (1e-4, ""),
    "decide.nms_iou": (0.1, ""),
}
WITHOUT_MODEL_WORK = {
    "run": {"workers": 3, "batch_size": 1, "shard_size": 2, "seed": 1, "max_unreadable": 0.1},
    "write": {"shard_mb": 0.01, "keep_versions": 3, "max_shrink": 0.5},
}
# These choose the samples or the places, which tests/test_pipeline.py covers. The last is in test_class_lists.py.
ELSEWHERE = ("read.", "run.address", "run.cache", "run.refit", "write.tars", "decide.precision")
WORD_LISTS = {
    word_lists.BACKGROUNDS: {RELABEL: "scorer"},
    word_lists.PHRASE_BANK: {GROUND: "box-scores", TAGS: "tags tag-regions"},
    word_lists.BOXLESS: {GROUND: "phrases", TAGS: "terms"},
    word_lists.EVERYDAY: {TAGS: "tags tag-regions"},
    word_lists.SCENES: {TAGS: "terms"},
}


class Recording(OwnProcess):
    def __init__(self):
        super().__init__()
        self.ran, self.stages = set(), []

    def map(self, stage, jobs):
        self.ran.add(stage.name)
        self.stages.append(stage)
        return super().map(stage, jobs)

    def call(self, function, title):
        self.ran |= {FITS[title]} if title in FITS else set()
        return function()


def label(flow, source, output, sections):
    """Returns the run's pool, which knows what ran."""
    label_here(flow, source, output, pool := Recording(), **sections)
    return pool


def contents(output):
    dataset = labelmill.open_dataset(output)
    return {
        row["id"]: sorted((one["name"], one["score"]) for kind in ("labels", "regions", "dropped") for one in row[kind])
        for row in (*dataset.annotations(), *dataset.declined())
    }


def save_maps(folder, seed):
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    for number in range(6):
        classes = torch.arange(2.0)[:, None, None].expand(2, 3, 3)
        torch.save(torch.stack([5 * torch.randn(2, 3, 3), classes]), folder / f"{number}.pt")


class Bench:
    """A source, tiny models and other inputs by name, and one finished output of each flow."""

    def __init__(self, folder, models):
        import en_core_web_sm

        self.folder, self.source = folder, folder / "source.csv"
        names = [["cat", "cup"][number % 2] for number in range(6)]
        rows = [f"{n}.jpg,{name},{text}" for n, name in enumerate(names) for text in (f"a red {name}", "a tree")]
        self.source.write_text("\n".join(["path,label,caption", *rows]))
        for number, photo in enumerate(random_models.photos(6)):
            photo.resize((96, 72)).save(folder / f"{number}.jpg")
        torch.manual_seed(0)
        self.inputs = inputs = dict(models)
        for suffix in ("", "2"):
            (folder / f"siglip{suffix}").mkdir()
            inputs[f"siglip{suffix}"] = random_models.clip(folder / f"siglip{suffix}", siglip=True)
            inputs[f"teacher{suffix}"] = random_models.timm_model(folder / f"t{suffix}", "test_resnet", num_classes=2)
        inputs |= {name: folder / name for name in ("maps", "names", "pairs", "parser", "labeler", "baseline")}
        save_maps(inputs["maps"], 0)
        inputs["names"].write_text("cup\nspoon\n")
        categories = [{"id": 1, "name": "cat"}]
        boxes = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}]
        images = [{"id": 1, "file_name": "other.jpg", "width": 9, "height": 9}]
        inputs["pairs"].write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
        inputs["folder"] = folder
        for name, left in (("examples", 10), ("moved_examples", 20)):
            images = [{"id": number, "file_name": f"{number}.jpg", "width": 96, "height": 72} for number in range(3)]
            boxes = [{"image_id": number, "category_id": 1, "bbox": [left, 10, 50, 40]} for number in range(3)]
            inputs[name] = folder / f"{name}.json"
            inputs[name].write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
        shutil.copytree(next(resources.files(en_core_web_sm).glob("en_core_web_sm-*")), inputs["parser"])
        shared = {"run": {"precision": "float32"}, "scorer": {"model": inputs["siglip"]}, "decide": {"threshold": 0}}
        self.sections = {
            RELABEL: shared
            | {"features": {"model": inputs["dinov2"], "size": 56}, "teacher": {"model": inputs["teacher"]}}
            | {"labeler": {"min_images": 2, "hidden": 8, "folds": 2}, "train": {"epochs": 1}},
            GROUND: shared
            | {"grounder": {"model": inputs["owlv2"], "floor": 0, "per_phrase": 2}}
            | {"features": {"model": inputs["dinov2"]}}
            | {"decide": {"threshold": 0, "image_threshold": 0}},
            TAGS: shared | {"vocabulary": {"everyday": False}, "clean": {"grounder": inputs["owlv2"]}},
        }
        self.stages = []
        for flow, sections in self.sections.items():
            self.stages += label(flow, self.source, folder / flow, sections).stages
        self.taught = {"examples": {"path": inputs["examples"]}}
        self.stages += label(GROUND, self.source, folder / "taught", self.changed(GROUND, self.taught)).stages
        label(RELABEL, self.source, inputs["labeler"], self.changed(RELABEL, {"train": {"epochs": 3}}))
        tagger = {"model": {"scorer": inputs["siglip"]}, "train": {"epochs": 1}}
        train_here("train-ram", folder / TAGS, inputs["baseline"], **tagger)

    def changed(self, flow, changes):
        return self.sections[flow] | {name: self.sections[flow].get(name, {}) | some for name, some in changes.items()}

    def check(self, flow, changes, first, folder, start=None):
        sections, first = self.changed(flow, changes), set(first.split())
        updated = shutil.copytree(start or self.folder / flow, folder / "updated")
        ran = label(flow, self.source, updated, sections).ran
        assert first <= ran <= first.union(*(SUCCESSORS[flow].get(stage, ()) for stage in first))
        assert label(flow, self.source, updated, sections).ran == set()
        label(flow, self.source, folder / "fresh", sections)
        assert contents(updated) == contents(folder / "fresh")


@pytest.fixture(scope="module")
def bench(tmp_path_factory, tiny_backbones, tiny_grounders):
    return Bench(tmp_path_factory.mktemp("keys"), tiny_backbones | tiny_grounders)


@pytest.mark.parametrize("flow", CHANGES)
def test_every_setting_is_covered(flow):
    harmless = {f"{section}.{key}" for section, some in WITHOUT_MODEL_WORK.items() for key in some}
    names = {name for name in FLOWS[flow].settings.names() if not name.startswith(ELSEWHERE)}
    assert names == CHANGES[flow].keys() | harmless | (WITH_EXAMPLES.keys() if flow == GROUND else set())


@pytest.mark.parametrize(("flow", "name"), [(flow, name) for flow in CHANGES for name in CHANGES[flow]])
def test_a_setting(bench, tmp_path, flow, name):
    (value, first), (section, key) = CHANGES[flow][name], name.split(".")
    value = value.format_map(bench.inputs) if isinstance(value, str) else value
    bench.check(flow, {section: {key: value}}, first, tmp_path)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_setting_with_examples(bench, tmp_path, name):
    (value, first), (section, key) = WITH_EXAMPLES[name], name.split(".")
    value = value.format_map(bench.inputs) if isinstance(value, str) else value
    changes = bench.taught | {section: bench.taught.get(section, {}) | {key: value}}
    bench.check(GROUND, changes, first, tmp_path, start=bench.folder / "taught")


def test_the_calibration_of_class_lists(bench, tmp_path, monkeypatch):
    def edited(*arguments):
        found = calibration.nearest_calibration(*arguments)
        found.weights["taught"]["bias"] += 1
        return found

    monkeypatch.setattr("labelmill.tasks.ground.objects.setup.nearest_calibration", edited)
    bench.check(GROUND, bench.taught, "scores objects", tmp_path, start=bench.folder / "taught")
    assert contents(tmp_path / "updated") != contents(bench.folder / "taught")


@pytest.mark.parametrize("flow", CHANGES)
def test_how_the_work_is_shared_and_written_needs_no_model(bench, tmp_path, flow):
    output = shutil.copytree(bench.folder / flow, tmp_path / "out")
    assert label(flow, bench.source, output, bench.changed(flow, WITHOUT_MODEL_WORK)).ran == set()


def test_every_field_of_every_stage_is_in_its_key(bench):
    for stage in bench.stages:
        for field in fields(stage):
            value = getattr(stage, field.name)
            other = value._replace(url="another") if hasattr(value, "url") else "another"
            assert replace(stage, **{field.name: other}).identity() != stage.identity(), (stage.name, field.name)


def test_every_word_list_is_covered():
    root = resources.files("labelmill.models")
    assert {str(path.relative_to(root)) for path in root.rglob("*.txt")} == WORD_LISTS.keys()


@pytest.mark.parametrize(("flow", "path"), [(flow, path) for path in WORD_LISTS for flow in CHANGES])
def test_a_word_list(bench, tmp_path, flow, path):
    def edited(name, lines=word_lists._lines):
        return [*lines(name)[::2], "cup"] if name == path else lines(name)

    with mock.patch.object(word_lists, "_lines", edited), ExitStack() as cleanup:
        for remembered in (word_lists.everyday_objects, word_lists.scene_words):
            remembered.cache_clear()
            cleanup.callback(remembered.cache_clear)
        bench.check(flow, {"write": {"max_shrink": 1}}, WORD_LISTS[path].get(flow, ""), tmp_path)


@pytest.mark.parametrize(
    ("flow", "model", "first"), [(RELABEL, None, "names"), (TAGS, "zero-shot", "tags"), (TAGS, "cleaning", "")]
)
def test_a_calibration(bench, tmp_path, monkeypatch, flow, model, first):
    def edited(*arguments):
        found = calibration.nearest_calibration(*arguments)
        for name, weights in found.weights.items():
            weights["bias"] += model in (None, name)
        return found

    engine = "relabel" if flow == RELABEL else "tags"
    monkeypatch.setattr(f"labelmill.tasks.{engine}.setup.nearest_calibration", edited)
    bench.check(flow, {}, first, tmp_path)
    assert contents(tmp_path / "updated") != contents(bench.folder / flow)


def test_the_content_of_a_folder_that_a_setting_names(bench, tmp_path):
    maps, teacher = tmp_path / "maps", shutil.copytree(bench.inputs["teacher"], tmp_path / "teacher")
    save_maps(maps, 0)
    for name, changes, edit in (
        ("a", {"teacher": {"maps": maps}}, lambda: save_maps(maps, 1)),
        ("b", {"teacher": {"model": teacher}}, lambda: random_models.timm_model(teacher, "test_resnet", num_classes=2)),
    ):
        label(RELABEL, bench.source, tmp_path / name / "before", bench.changed(RELABEL, changes))
        edit()
        bench.check(RELABEL, changes, "teacher labeler", tmp_path / name, start=tmp_path / name / "before")


def test_other_label_maps_train_another_classifier(bench, tmp_path):
    def trained():
        settings = {"model": {"name": "test_resnet", "resolution": 32}}
        settings["train"] = {"epochs": 1, "targets": "maps", "maps": tmp_path / "maps"}
        train_here("train-classifier", bench.source, tmp_path / "run", **settings)
        return {path.name for path in tmp_path.glob("run/training/*")}

    save_maps(tmp_path / "maps", 0)
    assert trained() == trained()
    save_maps(tmp_path / "maps", 1)
    assert len(trained()) == 2
