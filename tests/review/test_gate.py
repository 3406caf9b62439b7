"""The gate of label-check-train, night after night."""

import json
from types import SimpleNamespace

import pytest
from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.settings.gated import GateSettings
from labelmill.tasks.evaluate.gate import check_dataset
from tests.helpers import make_source, records


@pytest.fixture
def night(toy, tmp_path):
    """Labels what is new, and checks it. The truth agrees with all but two of the first night's labels."""
    red = [name for name, own in records(tmp_path / "out").items() if own["redness"] >= 0.5]
    (tmp_path / "red.json").write_text(json.dumps(red[2:]))

    def run(threshold=0.3, **gate):
        toy(toy={"threshold": threshold, "least_redness": 0.02})
        settings = SimpleNamespace(gate=GateSettings(**{"truth": tmp_path / "red.json", "precision": 0.2} | gate))
        return check_dataset(
            SimpleNamespace(settings=settings, output=str(tmp_path), note=print), str(tmp_path / "out")
        )

    run()
    return run


def add_plain(folder, colours):
    for number, colour in enumerate(colours):
        Image.new("RGB", (24, 24), colour).save(
            folder / "source" / ("ant", "bee", "cat")[number % 3] / f"plain{number}.png"
        )


def test_it_needs_enough_labels_and_the_low_end_of_the_interval(night, tmp_path):
    figures = json.loads((tmp_path / "gate.json").read_text())["figures"]
    assert night(precision=0.85, recall=0.9) and figures["precision"] > 0.95
    with pytest.raises(
        LabelmillError, match=r"nothing was trained.*precision 0\.9\d+ \(at least 0\.[89]\d+; needs 0\.95\)"
    ):
        night(precision=0.95)
    with pytest.raises(
        LabelmillError, match=rf"only {figures['labels_scored']} of its labels, and gate.min_labels is 99"
    ):
        night(min_labels=99)


def test_more_of_the_same_passes_and_so_does_another_threshold(night, tmp_path):
    for number, count in enumerate((3, 10, 40, 80)):
        make_source(tmp_path / "source", count, start=1000 * (number + 1))
        assert night(threshold=0.95 if number == 2 else 0.3)
    assert json.loads((tmp_path / "gate.json").read_text())["drift"].keys() == {
        "label_drift",
        "class_drift",
        "reject_drift",
    }


def unreadable(folder):
    make_source(folder / "source", 20, start=1000)
    for number in range(12):
        (folder / f"source/ant/broken{number}.jpg").write_text("no picture")


def unlabelled(folder):
    make_source(folder / "source", 20, start=1000)
    make_source(folder / "source", 12, start=2000, classes=["."])


@pytest.mark.parametrize(
    ("add", "told", "accepted"),
    [
        (
            lambda folder: add_plain(folder, ["#206060"] * 30),
            r"1\.00 labels per image, against 1\.\d",
            ["label_drift", "class_drift"],
        ),
        (
            lambda folder: make_source(folder / "source", 40, 1000, ["bee"]),
            "'bee' is .*% of their labels",
            ["class_drift"],
        ),
        (unreadable, "38% are rejected", ["reject_drift"]),
        (unlabelled, "38% are rejected", ["reject_drift"]),
    ],
)
def test_drift_stops_every_night_until_it_is_accepted(night, tmp_path, add, told, accepted):
    add(tmp_path)
    for _ in range(2):
        with pytest.raises(LabelmillError, match=f"{told}.*gate.{accepted[0]}=1"):
            night()
    assert night(**dict.fromkeys(accepted, 1)) and night()
