"""What users stored with a release opens in every later one. Never make the stored files again: add new ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import labelmill
from labelmill.errors import LabelmillError
from labelmill.models.relabel.labeler import Labeler
from labelmill.storage.dataset.verify import find_faults
from labelmill.tasks.relabel.labeler_file import read_labeler

FORMAT_1 = Path(__file__).parent / "format-1"


def test_a_dataset_of_format_1_opens_whole():
    dataset = labelmill.open_dataset(FORMAT_1)
    assert find_faults(dataset) == [] and dataset.classes == ["ant", "bee"]
    assert sorted((record["id"], image.size, record["labels"][0]["name"]) for image, record in dataset) == [
        ("ant/00000.jpg", (32, 24), "ant"),
        ("bee/00001.jpg", (32, 24), "bee"),
    ]


def test_the_commands_are_python_functions_too(tmp_path):
    images = [{"id": 1, "file_name": "00000.jpg", "width": 32, "height": 24}]
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 32, 24]}]
    truth = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "ant"}]}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    assert labelmill.evaluate(FORMAT_1, tmp_path / "truth.json").figures["mAP"] == 1
    assert "Samples: 2" in labelmill.verify(FORMAT_1)
    assert "of 2 images" in labelmill.export(FORMAT_1, "csv", tmp_path / "labels.csv")
    with pytest.raises(LabelmillError, match="no format 'cvs'"):
        labelmill.export(FORMAT_1, "cvs", tmp_path / "other")
    with pytest.raises(LabelmillError, match="for a trained model"):
        labelmill.export(FORMAT_1, "csv", tmp_path / "other", ["dog"])


def test_a_labeler_of_format_1_loads():
    (path,) = FORMAT_1.glob("labeler/*")
    assert read_labeler(str(path)).classes.names == ["ant", "bee"]
    judged = Labeler.from_bytes(path.read_bytes()).judge(torch.ones(3, 32), 0, None)
    torch.testing.assert_close(judged.exp().sum(1), torch.ones(3))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    index = shutil.copytree(FORMAT_1, tmp_path / "newer") / "index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"labelmill_format": 99}))
    with pytest.raises(LabelmillError, match=r"format 99.*Upgrade"):
        labelmill.open_dataset(index.parent)


@pytest.mark.parametrize("kind", ["classifier", "yolo-world", "ram"])
def test_a_model_of_format_1_predicts(kind, tmp_path):
    """Whole models would be megabytes, so what is stored is each one's description and its tensors' shapes."""
    stored = json.loads((FORMAT_1.parent / f"model-1/{kind}.json").read_text())
    tensors = {name: torch.full(shape, 1e-4) for name, shape in stored["shapes"].items()}
    save_file(tensors, tmp_path / "model.safetensors", {"labelmill": json.dumps(stored["about"])})
    record = labelmill.load_predictor(tmp_path, decide={"threshold": 0})(Image.new("RGB", (8, 8)))
    assert set() < {label["name"] for label in record["labels"]} <= set(stored["about"]["classes"])
