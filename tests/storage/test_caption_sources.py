import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

from labelmill.errors import LabelmillError
from labelmill.storage.samples import fetch
from tests.storage.test_sources import listed, touch


def captions(source, **options):
    return {name: sample.problem or sample.captions for name, sample in listed(source, "caption", **options).items()}


def pack(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def test_captions_beside_images(tmp_path):
    touch(tmp_path, "a.1.jpg", "a.2.png", "x/b.jpg", "c.jpg", "d.jpg", "e.jpg", "f.jpg")
    (tmp_path / "a.1.txt").write_bytes("\ufeffa café\r\n".encode())
    (tmp_path / "a.2.png.TXT").write_text("a dog")
    (tmp_path / "x/b.json").write_text('{"Caption": ["one", "two \\ud83d"], "url": "u"}')
    (tmp_path / "c.txt").write_text("  \n")
    (tmp_path / "e.json").write_text("{")
    (tmp_path / "f.txt").write_bytes(b"caf\xe9")
    assert captions(tmp_path) == {
        "a.1.jpg": ["a café"],
        "a.2.png": ["a dog"],
        "x/b.jpg": ["one", "two ?"],
        "c.jpg": None,
        "d.jpg": None,
        "e.jpg": "its .json file is not JSON",
        "f.jpg": "its text file is not utf-8; read.encoding names another encoding",
    }
    assert json.loads(listed(tmp_path, "caption")["x/b.jpg"].metadata) == {"url": "u"}


@pytest.fixture
def img2dataset(tmp_path):
    for number in range(3):
        with webdataset.TarWriter(str(tmp_path / f"0000{number}.tar")) as tar:
            caption = f"caption {number}"
            tar.write(
                {"__key__": "001", "jpg": b"image %d" % number, "txt": caption, "json": {"caption": caption, "n": 1}}
            )
        touch(tmp_path, f"0000{number}.parquet", f"0000{number}_stats.json")
    return tmp_path


@pytest.mark.parametrize(("source", "count"), [("", 3), ("*.tar", 3), ("{00000..00001}.tar", 2), ("00000.tar", 1)])
def test_img2datasets_output_as_a_folder_a_pattern_or_one_tar(img2dataset, source, count):
    found = listed(img2dataset / source, "caption")
    assert {name: (fetch(sample), sample.captions, sample.metadata) for name, sample in found.items()} == {
        f"0000{number}.tar/001": (b"image %d" % number, [f"caption {number}"], '{"n": 1}') for number in range(count)
    }


def test_a_missing_or_cut_tar_is_never_a_smaller_dataset(img2dataset):
    with pytest.raises(LabelmillError, match=r"00003\.tar, and there is no such tar"):
        listed(img2dataset / "{00000..00003}.tar")
    whole = (img2dataset / "00001.tar").read_bytes()
    with tarfile.open(img2dataset / "00001.tar") as tar:
        second = tar.getmembers()[1]
    for length in (0, 100, second.offset, second.offset_data + 3):
        (img2dataset / "00001.tar").write_bytes(whole[:length])
        with pytest.raises(LabelmillError, match=r"00001\.tar is cut short"):
            listed(img2dataset)


def test_untidy_tars(tmp_path):
    names = [
        "./a.b.jpg",
        "./a.c.JPG",
        "./._a.b.jpg",
        "lone.txt",
        "./a.c.txt",
        "a.b.txt",
        "k.jpg",
        "k.txt",
        "k.jpg",
        "../up.png",
    ]
    pack(tmp_path / "t.tar", [(name, name.encode()) for name in names])
    assert captions(tmp_path) == {
        "t.tar/a.b": ["a.b.txt"],
        "t.tar/a.c": ["./a.c.txt"],
        "t.tar/lone": "it has no image",
        "t.tar/k": ["k.txt"],
        "t.tar/k#2": None,
        "t.tar/../up": None,
    }


def test_a_tars_label_is_its_cls_or_else_its_name(tmp_path):
    pack(tmp_path / "n01440764.tar", [("1.JPEG", b"x")])
    pack(tmp_path / "mixed.tar", [("1.jpg", b"x"), ("1.cls", b"7\n")])
    assert [sample.label for sample in listed(tmp_path).values()] == ["7", "n01440764"]


def test_rows_of_one_image_pool_their_captions(tmp_path):
    touch(tmp_path, "a.jpg")
    (tmp_path / "t.csv").write_text('image,Text\na.jpg,"first, with\na break"\na.jpg,second\n')
    assert captions(tmp_path / "t.csv", path_column="image", caption_column="text") == {
        "a.jpg": ["first, with\na break", "second"]
    }


def test_coco_captions_and_instances(tmp_path):
    touch(tmp_path, "images/a.jpg", "images/b.jpg")
    annotations = [
        {"image_id": "7", "caption": " first "},
        {"image_id": 7, "caption": "second"},
        {"image_id": 99, "caption": "orphan"},
        {"image_id": "x", "category_id": 1, "bbox": [0, 0, 1, 1]},
        {"image_id": "x", "category_id": 90, "bbox": [0, 0, 5, 5]},
    ]
    images = [{"id": number, "file_name": f"{name}.jpg"} for number, name in ((7, "a"), ("x", "b"), (8, "gone"))]
    categories = [{"id": 1, "name": "cat"}, {"id": 90, "name": "dog"}]
    (tmp_path / "c.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    assert captions(tmp_path / "c.json") == {
        "a.jpg": ["first", "second"],
        "b.jpg": None,
        "gone.jpg": "the file does not exist",
    }
    assert listed(tmp_path / "c.json")["b.jpg"].tags == ["dog", "cat"]


def test_gzipped_tars_with_named_classes(tmp_path):
    pack(tmp_path / "t.tar", [("1.jpg", b"one"), ("1.cls", b"1"), ("2.jpg", b"two"), ("2.cls", b"0")])
    packed = gzip.compress((tmp_path / "t.tar").read_bytes())
    (tmp_path / "t.tar.gz").write_bytes(packed)
    (tmp_path / "names.txt").write_text("cat\nhot dog\n")
    found = listed(tmp_path / "t.tar.gz", class_names=str(tmp_path / "names.txt")).values()
    assert [(fetch(sample), sample.label) for sample in found] == [(b"one", "hot dog"), (b"two", "cat")]
    (tmp_path / "names.txt").write_text("cat\n")
    with pytest.raises(LabelmillError, match="has the label 1, but only 1 classes are named"):
        listed(tmp_path / "t.tar.gz", class_names=str(tmp_path / "names.txt"))
    (tmp_path / "t.tar.gz").write_bytes(packed[:-20])
    with pytest.raises(LabelmillError, match="cut short"):
        listed(tmp_path / "t.tar.gz")


@pytest.mark.parametrize(("source", "name"), [("data/a.parquet", "a.parquet"), ("", "data/a.parquet")])
def test_parquet_with_images_inside_as_on_the_hub(tmp_path, source, name):
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    images = [{"bytes": data, "path": "x.jpg"} for data in (b"one", None, b"three")]
    table = pa.table(
        {"image": images, "label": [1, 0, -1]}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    (tmp_path / "hub/data").mkdir(parents=True)
    pq.write_table(table, tmp_path / "hub/data/a.parquet")
    for _ in ("unpacks", "finds the copy"):
        found = listed(tmp_path / "hub" / source)
        assert {key: one.problem or (fetch(one), one.label) for key, one in found.items()} == {
            f"{name}/1": (b"one", "dog"),
            f"{name}/2": "the row holds no image",
            f"{name}/3": (b"three", None),
        }


@pytest.mark.parametrize("folder", ["", "val", "ILSVRC/Data/CLS-LOC/val"])
def test_imagenets_flat_validation_folder(tmp_path, folder):
    touch(tmp_path / folder, "ILSVRC2012_val_00000001.JPEG")
    (tmp_path / "LOC_val_solution.csv").write_text(
        "ImageId,PredictionString\nILSVRC2012_val_00000001,n01751748 1 2 3 4 \n"
    )
    assert [sample.label for sample in listed(tmp_path / folder).values()] == ["n01751748"]
