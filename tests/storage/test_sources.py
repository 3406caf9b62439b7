import csv
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelmill.errors import LabelmillError
from labelmill.storage.output import claim
from labelmill.storage.samples import from_table
from labelmill.storage.sources import list_source
from labelmill.storage.sources.options import ReadOptions


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")


def listed(source, needs="label", **options):
    options["scratch"] = lambda: f"{source}-unpacked"
    return {sample.id: sample for sample in from_table(list_source(str(source), ReadOptions(needs, **options)))}


def labels(source, **options):
    return {name: sample.problem or sample.label for name, sample in listed(source, **options).items()}


def test_class_folders_without_litter_loops_or_our_own_output(tmp_path):
    touch(tmp_path, "dog/a.b.JPG", "dog/deep/é 猫.png", "cat/a.b.JPG", "cat/notes.txt", "cat/Thumbs.db", "cat/._a.jpg")
    touch(tmp_path, "__MACOSX/dog/a.jpg", ".ipynb_checkpoints/a.jpg", "loose.jpg")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    (tmp_path / "linked").symlink_to(tmp_path / "cat")
    (tmp_path / "cat/broken.jpg").symlink_to(tmp_path / "gone")
    with claim(str(tmp_path / "out")):
        touch(tmp_path, "out/picture.jpg")
    assert labels(tmp_path) == {
        "dog/a.b.JPG": "dog",
        "dog/deep/é 猫.png": "dog",
        "cat/a.b.JPG": "cat",
        "linked/a.b.JPG": "linked",
        "cat/broken.jpg": "the file does not exist",
        "linked/broken.jpg": "the file does not exist",
        "loose.jpg": None,
    }


def test_a_name_that_is_not_text_is_a_reject(tmp_path):
    touch(tmp_path, os.fsdecode(b"dog/caf\xe9.jpg"))
    assert list(labels(tmp_path).values()) == ["the file name is not valid UTF-8"]


def test_splits_are_not_classes_but_a_train_is(tmp_path):
    touch(tmp_path, "train/a.jpg", "bus/a.jpg")
    assert set(labels(tmp_path).values()) == {"train", "bus"}
    touch(tmp_path, "val/a.jpg")
    with pytest.raises(LabelmillError, match="splits, not classes"):
        listed(tmp_path)


CLEAN = {"i/a.jpg": "007", "i/b c.jpg": "NA"}
TABLES = {
    "clean.csv": "path,label\ni/a.jpg,007\ni/b c.jpg,NA\n",
    "excel.csv": "\ufeffPath;LABEL\r\ni\\a.jpg;007\r\n;\r\ni\\b c.jpg;NA\r\n",
    "titled.csv": 'My images, by path\n\n label , path,\n007, "i/a.jpg",\n NA ,i/b c.jpg ,\n',
    "joined.CSV": "path,label\ni/a.jpg,007\npath,label\ni/b c.jpg,NA\ni/a.jpg,007",
    "tabs.tsv": "path\tlabel\ni/a.jpg\t007\ni/b c.jpg\tNA\n",
    "lines.jsonl": '{"path": "i/a.jpg", "label": "007"}\n\n{"Label": "NA", "path": "i/b c.jpg"}\n',
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    touch(tmp_path, *CLEAN)
    (tmp_path / name).write_bytes(TABLES[name].encode())
    assert labels(tmp_path / name) == CLEAN


STRAY_QUOTES = ['"Open, says the sign', "a gate", 'a pipe of 12"', '"Stop" says the guard', '"', 'a 5" by 7" print']


@pytest.mark.parametrize("captions", [STRAY_QUOTES, STRAY_QUOTES[::-1], STRAY_QUOTES[:2], STRAY_QUOTES[3:]])
def test_the_quotes_of_a_scripts_tsv_are_text(tmp_path, captions):
    touch(tmp_path, *(names := [f"{number}.jpg" for number in range(len(captions))]))
    (tmp_path / "t.tsv").write_text("path\tcaption\n" + "".join(f"{a}\t{b}\n" for a, b in zip(names, captions)))
    assert [sample.captions for sample in listed(tmp_path / "t.tsv", "caption").values()] == [[one] for one in captions]


@pytest.mark.parametrize("dialect", ["excel", "excel-tab"])
def test_the_quotes_of_a_spreadsheets_table_are_quoting(tmp_path, dialect):
    captions = [*STRAY_QUOTES, "two\nlines", "a\ttab"]
    touch(tmp_path, *(names := [f"{number}.jpg" for number in range(len(captions))]))
    with (tmp_path / "t.tsv").open("w", newline="") as file:
        csv.writer(file, dialect).writerows([("path", "caption"), *zip(names, captions)])
    assert [sample.captions for sample in listed(tmp_path / "t.tsv", "caption").values()] == [[one] for one in captions]


def test_every_spelling_of_a_path_is_one_image(tmp_path):
    touch(tmp_path, "a.jpg", "i/b.jpg")
    paths = ["./a.jpg", "a.jpg", "i/../a.jpg", f"{tmp_path}/a.jpg", "i//b.jpg", ".\\i\\b.jpg"]
    (tmp_path / "t.csv").write_text("path,caption\n" + "".join(f"{path},text {n}\n" for n, path in enumerate(paths)))
    found = listed(tmp_path / "t.csv", "caption")
    assert "a.jpg" in found and sorted(len(sample.captions) for sample in found.values()) == [2, 4]


@pytest.mark.parametrize("spell", [float, str, lambda number: f"{number}.0"])
def test_cocos_ids_in_any_spelling(tmp_path, spell):
    touch(tmp_path, "images/a.jpg")
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 10, "name": "dog"}]}
    content["annotations"] = [{"image_id": spell(1), "category_id": spell(10), "bbox": [0, 0, 5, 5]}]
    (tmp_path / "t.json").write_text(json.dumps(content))
    assert labels(tmp_path / "t.json") == {"a.jpg": "dog"}


def test_labels_that_look_alike_are_one_class(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_text("path,label\na.jpg,caf\xe9 table\nb.jpg,cafe\u0301\xa0 table\n", "utf-8")
    assert set(labels(tmp_path / "t.csv").values()) == {"café table"}


def test_parquet_with_other_columns_another_root_and_metadata(tmp_path):
    touch(tmp_path, "root/a.jpg")
    table = pa.table({"file": ["a.jpg"], "kind": [3.0], "licence": ["CC0"], "score": [float("nan")]})
    pq.write_table(table, tmp_path / "t.parquet")
    (sample,) = listed(
        tmp_path / "t.parquet", path_column="file", label_column="kind", images=str(tmp_path / "root")
    ).values()
    assert (sample.label, sample.size, json.loads(sample.metadata)) == ("3", 1, {"licence": "CC0", "score": None})


def test_bad_rows_are_rejects_with_reasons(tmp_path):
    touch(tmp_path, "a.jpg")
    (tmp_path / "t.csv").write_text(
        "path,label\na.jpg,x\na.jpg,y\ngone.jpg,x\n,x\nhttps://u:secret@localhost/a.jpg?k=secret,x\n"
    )
    assert labels(tmp_path / "t.csv") == {
        "a.jpg": 'listed with several labels: ["x", "y"]',
        "gone.jpg": "the file does not exist",
        "row 5": "the row has no path",
        "localhost/a.jpg": "a web address: download the images first",
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"file,label\na.jpg,x\n", "no column 'path'. Its columns: 'file', 'label'"),
        ("t.csv", b"path,kind\na.jpg,x\n", "no column 'label'. Its columns: 'path', 'kind'"),
        ("t.csv", b'path,label\na.jpg,"x\nb.jpg,y\n', "line 2: badly quoted"),
        ("t.csv", b'path,label\na.jpg,"x\nb.jpg,y\nc.jpg,12"\n', "line 2: .*takes in the row of b.jpg"),
        ("t.csv", b"path,label\na.jpg,x,y\n", "line 2: .*more cells than columns"),
        ("t.csv", b"path,label,Label\na.jpg,x,y\n", "two columns named 'label'"),
        ("t.csv", b"path,label\na.jpg,caf\xe9\n", "read.encoding"),
        ("t.csv", b"path,label\n", "holds no images"),
        ("t.jsonl", b'{"path": "a.jpg", "label": "x"}\n{"path"', "line 2: not JSON"),
        ("t.jsonl", b'{"path": "a.jpg", "label": ["x", "y"]}', "not one name"),
        ("t.parquet", b"PAR1", "Cannot read"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LabelmillError, match=message):
        listed(tmp_path / name)
