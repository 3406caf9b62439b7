"""Any records go through the shards and every export, and come back the same."""

import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.pages.box_file import BoxFile, Entry
from labelmill.storage.dataset.index import encode_index
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import LabelledSample
from labelmill.storage.exports.formats import export_dataset
from labelmill.storage.images import encode_jpeg
from labelmill.storage.label_maps import map_path
from labelmill.storage.samples import Sample
from labelmill.storage.sources.options import ReadOptions
from labelmill.storage.spreadsheets import unguarded
from labelmill.tasks.pipeline.tars import write_tar
from labelmill.tasks.train.examples import list_examples
from tests.helpers import snapshot

CLASSES = ["dog", "=1+1", "<b>café</b>", 'a, "b"', "猫"]
WIDTH, HEIGHT = 40, 24
TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
IDS = st.sampled_from(["a.jpg", "a.b.jpg", "x/a.jpg", "../../up.jpg", "=cmd.jpg", "'=a.jpg", "é 猫.JPG", "n" * 300])


@st.composite
def record_of(draw, name):
    caption, regions = draw(TEXT), []
    for index in draw(st.lists(st.integers(0, len(CLASSES) - 1), min_size=1, max_size=3)):
        (left, right), (top, bottom) = (
            sorted(draw(st.sets(st.integers(0, 4 * side), min_size=2, max_size=2))) for side in (WIDTH, HEIGHT)
        )
        span = [len(caption), len(caption) + len(CLASSES[index])] if draw(st.booleans()) else None
        caption += CLASSES[index] + draw(TEXT) if span else ""
        region = {"name": CLASSES[index], "index": index, "score": draw(st.integers(5000, 10_000)) / 10_000}
        regions.append(region | {"box": [edge / 4 for edge in (left, top, right, bottom)], "span": span, "mask": None})
    labels = {
        one["index"]: {key: one[key] for key in ("name", "index", "score")} | {"source": "region"} for one in regions
    }
    sizes = {"id": name, "width": WIDTH, "height": HEIGHT}
    return sizes | {"captions": [caption] * bool(caption), "labels": list(labels.values()), "regions": regions}


def publish(folder, records):
    jpeg = encode_jpeg(Image.new("RGB", (WIDTH, HEIGHT)))
    (folder / "image.jpg").write_bytes(jpeg)
    kept = [LabelledSample(Sample(one["id"], str(folder / "image.jpg"), len(jpeg)), None, one, []) for one in records]
    written = write_tar(str(folder), "v1/0", kept, label_indices={}, threads=0, with_tar=True, advance=lambda _: None)
    index = {"labelmill_format": 1, "classes": CLASSES, "shardlist": [written.tar], "annotations": [written.table]}
    (folder / "index.json").write_bytes(encode_index(index))
    return Dataset(str(folder))


def read_back(path):
    return list_examples(str(path), ReadOptions("label", scratch=str)).table.to_pylist()


def named(rows, column, field):
    return [[(one["name"], pytest.approx(one[field], abs=1e-4)) for one in row[column]] for row in rows]


def plain(rows, column, field):
    return [[(one["name"], one[field]) for one in row[column]] for row in rows]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(IDS, min_size=1, max_size=4, unique=True).flatmap(lambda ids: st.tuples(*map(record_of, ids)).map(list))
)
def test_records_survive_shards_and_every_export(records):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "deep/inside")
        root.mkdir(parents=True)
        dataset, boxes = publish(root, records), named(records, "regions", "box")
        shard = webdataset.WebDataset(dataset.tar_url(0), shardshuffle=False)
        assert [record for _, record in dataset] == [json.loads(sample["json"]) for sample in shard] == records
        for name in ("coco", "goldg", "odvg", "yolo", "csv", "ram", "imagenet-tsv"):
            export_dataset(dataset, name, f"{root}/{name}")
        export_dataset(dataset, "csv", f"{root}/alone.csv")
        assert list(Path(scratch).iterdir()) == [root.parent] and list(root.parent.iterdir()) == [root]

        for name in ("coco", "goldg"):
            assert plain(read_back(root / name / "annotations.json"), "regions", "box") == boxes
        assert plain(read_back(root / "imagenet-tsv/annotations.tsv"), "labels", "score") == named(
            records, "labels", "score"
        )
        lines = [json.loads(line)["grounding"] for line in (root / "odvg/annotations.jsonl").read_bytes().splitlines()]
        assert [
            [(one["caption"][slice(*box["tokens_positive"][0])], box["bbox"]) for box in one["regions"]]
            for one in lines
        ] == boxes
        for row, expected in zip(dataset.annotations(["key"]), boxes):
            cells = (
                map(float, line.split())
                for line in (root / f"yolo/labels/train/{row['key']}.txt").read_text().splitlines()
            )
            corners = [
                (
                    CLASSES[int(n)],
                    [(x - w / 2) * WIDTH, (y - h / 2) * HEIGHT, (x + w / 2) * WIDTH, (y + h / 2) * HEIGHT],
                )
                for n, x, y, w, h in cells
            ]
            assert corners == expected
        tagged = json.loads((root / "ram/annotations.json").read_text())
        assert [one["union_label_id"] for one in tagged] == [
            sorted(one["index"] for one in row["labels"]) for row in records
        ]
        _, *rows = csv.reader(io.StringIO((root / "alone.csv").read_text("utf-8")))
        assert not any(cell.startswith("=") for row in rows for cell in row)
        assert [(unguarded(path), unguarded(tags).split("|")) for path, tags, _ in rows] == [
            (record["id"], [label["name"] for label in record["labels"]]) for record in records
        ]


@given(st.lists(st.sampled_from(["..", ".", "", "a", "b.jpg"]), min_size=1).map("/".join))
def test_no_id_puts_a_label_map_outside_its_folder(name):
    assert Path("/maps", map_path(name)).resolve().is_relative_to("/maps")


def test_drawn_boxes_and_exports_never_replace_each_other(tmp_path):
    drawn, exported, box = f"{tmp_path}/drawn.json", f"{tmp_path}/exported.json", {"name": "dog", "box": [1, 2, 3, 4]}
    record = {"id": "a.jpg", "width": WIDTH, "height": HEIGHT, "captions": [], "labels": [], "regions": []}
    dataset = publish(tmp_path, [record])
    blank = Entry(file_name="a.jpg", width=WIDTH, height=HEIGHT, boxes=[box], done=True)
    with BoxFile(drawn, CLASSES).changing("a.jpg", blank):
        pass
    export_dataset(dataset, "coco", exported)
    with pytest.raises(LabelmillError, match="not a labelmill export"):
        export_dataset(dataset, "coco", drawn)
    with pytest.raises(LabelmillError, match="did not write it"):
        BoxFile(exported, CLASSES)
    assert BoxFile(drawn, CLASSES).entries() == {"a.jpg": blank}


def boxed(name, right):
    region = {"name": "dog", "index": 0, "score": 0.9, "box": [1, 2, right, 9], "span": None, "mask": None}
    labels = [{"name": "dog", "index": 0, "score": right / 40, "source": "region"}]
    return {"id": name, "width": WIDTH, "height": HEIGHT, "captions": [], "labels": labels, "regions": [region]}


@pytest.fixture
def two_versions(tmp_path):
    """The second has lost an image, and moved a box."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    first = publish(tmp_path / "first", [boxed("a.jpg", 20), boxed("b.jpg", 20)])
    return first, publish(tmp_path / "second", [boxed("a.jpg", 30)])


@pytest.mark.parametrize(
    ("name", "output", "edited"),
    [
        ("yolo", "out", "out/labels/train/*.txt"),
        ("yolo", "out", "out/data.yaml"),
        ("yolo", "out", "out/images/train/*.jpg"),
        ("coco", "out", "out/annotations.json"),
        ("ram", "out", "out/classes.txt"),
        ("coco", "out.json", "out.json"),
        ("odvg", "out.jsonl", "out.jsonl"),
        ("csv", "out.csv", "out.csv"),
        ("imagenet-tsv", "out.tsv", "out.tsv.classes.txt"),
    ],
)
def test_an_export_with_an_edited_file_is_left_as_it_is(two_versions, tmp_path, name, output, edited):
    (first, second), output = two_versions, f"{tmp_path}/{output}"
    export_dataset(first, name, output)
    for path in list(tmp_path.glob(edited)):
        written = path.read_bytes()
        path.write_bytes(written + b"\n")
        before = snapshot(tmp_path)
        with pytest.raises(LabelmillError, match=f"{path.name} has changed since labelmill wrote it"):
            export_dataset(second, name, output)
        assert snapshot(tmp_path) == before
        path.write_bytes(written)
    assert export_dataset(second, name, output).endswith("of 1 images") and snapshot(tmp_path) != before


def test_an_export_removes_its_own_leftovers_and_no_file_of_the_users(two_versions, tmp_path):
    export_dataset(two_versions[0], "yolo", f"{tmp_path}/out")
    added = [tmp_path / "out/labels/train" / name for name in ("mine.txt", f"{'0' * 20}.txt")]
    for path in added:
        path.write_text("0 0.5 0.5 1 1")
    export_dataset(two_versions[1], "yolo", f"{tmp_path}/out")
    assert all(map(Path.exists, added)) and len(list(tmp_path.glob("out/*/train/*"))) == 2 + len(added)


def test_an_export_without_checksums_is_replaced_only_by_the_same(two_versions, tmp_path):
    """As labelmill 0.3.0 left them."""
    export_dataset(two_versions[0], "yolo", f"{tmp_path}/out")
    (tmp_path / "out/.labelmill-export").write_bytes(b"")
    with pytest.raises(LabelmillError, match="no checksum to show that it is unedited"):
        export_dataset(two_versions[1], "yolo", f"{tmp_path}/out")
    assert [export_dataset(dataset, "yolo", f"{tmp_path}/out")[0] for dataset in two_versions] == ["2", "1"]
