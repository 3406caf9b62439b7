"""What a user sees in a terminal, where Prefect and Ray start embedded."""

import json
import os
import subprocess
import sys
import zipfile

import psutil
import pytest

import labelmill
from labelmill.cli import main
from labelmill.settings.manual import settings_page
from labelmill.settings.registry import FLOWS
from labelmill.settings.relabel import RelabelSettings
from tests.helpers import (
    ROOT,
    all_ended,
    assert_accounts_for,
    cli,
    listening_addresses,
    make_source,
    processed,
    records,
    standalone_environment,
    start_toy,
    wait_for,
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "decide.treshold=0.3"], "There is no setting decide.treshold. Did you mean decide.threshold?"),
        (["--set", "decied.threshold=0.3"], "Did you mean decide.threshold?"),
        (["--set", "decide.threshold=2"], "Bad setting decide.threshold"),
        (["--set", "decide.threshold=nan"], "Bad setting decide.threshold"),
        (["--set", "threshold=0.3"], "section.key=value"),
        (["--set", "maskcut.cuts=[{"], "not JSON"),
        (["--limit", "0"], "Bad setting limit"),
        (["--source", "nowhere"], "nowhere does not exist"),
        (["--source", "s3://key:hunter2@bucket/images"], "no credentials"),
        (["--output", "s3://key:hunter/2@bucket/images"], "no credentials"),
        (["--set", "run.cache=s3://bucket/cache?secret=hunter2"], "no credentials"),
    ],
)
def test_mistakes_get_one_line_and_no_output(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["relabel-imagenet", "--source", ".", "--output", "out", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "hunter" not in line and not os.listdir(tmp_path)


def test_help_imports_nothing_heavy():
    code = "import sys, labelmill.cli as cli\ntry: cli.main(['relabel-imagenet', '-h'])\nfinally: print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "decide.threshold=none" in words and not {"torch", "prefect", "ray", "pyarrow", "numpy"} & set(words)


def test_a_given_setting_wins_over_the_preset_even_if_it_equals_the_default():
    settings = RelabelSettings.parse({"source": "a", "output": "b", "features": {"size": "392"}}).with_preset("gpu")
    assert (settings.features.size, settings.features.model) == (392, "facebook/dinov2-with-registers-large")


def test_the_settings_page_is_current(monkeypatch):
    monkeypatch.delitem(FLOWS, "toy", raising=False)
    assert (ROOT / "docs/settings.md").read_text() == settings_page() + "\n", "run `make docs`"


def test_a_model_that_cannot_be_had_stops_the_run_before_any_work(tmp_path):
    make_source(tmp_path / "source", 3)
    arguments = ["--source", tmp_path / "source", "--output", tmp_path / "out", "--set", "features.model=no/such-model"]
    done = cli("relabel-imagenet", *arguments, env=standalone_environment(HF_HUB_OFFLINE="1"))
    assert done.returncode == 1 and "Cannot get the model no/such-model" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr and done.stderr.count("Cannot get") == 1 and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_killed_run_leaves_nothing_running_and_resumes(tmp_path):
    ids = make_source(tmp_path / "source", 48)
    settings = {"run": {"shard_size": 4}, "toy": {"journal": str(tmp_path), "seconds": 0.1}}
    driver = start_toy(tmp_path / "source", tmp_path / "out", **settings)
    wait_for(lambda: len(list(tmp_path.glob("out/cache/*/*.parquet"))) >= 3)
    # Ray's two idle agents take a minute more to give up on their cluster.
    family = [one for one in psutil.Process(driver.pid).children(recursive=True) if "Agent" not in str(one.cmdline())]
    assert listening_addresses(psutil.Process(driver.pid)) <= {"127.0.0.1", "::1"}
    driver.kill()
    wait_for(lambda: all_ended(family))
    finished = len(list(tmp_path.glob("out/cache/*/*.parquet")))
    assert finished < 12 and not (tmp_path / "out/index.json").exists()

    (tmp_path / "batches").unlink()
    again = start_toy(tmp_path / "source", tmp_path / "out", **settings)
    assert "48 samples" in again.communicate()[0] and again.returncode == 0
    assert len(processed(tmp_path)) == 48 - 4 * finished
    assert_accounts_for(tmp_path / "out", ids)


@pytest.mark.slow
def test_the_demo_from_a_wheel_and_a_new_threshold_without_models_or_ray(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": standalone_environment(PYTHONPATH=str(tmp_path / "site"))}
    done = cli("demo", **options)
    dataset = tmp_path / "labelmill-demo/dataset"
    assert done.returncode == 0 and f"Report: {dataset}/report.html" in done.stdout, done.stderr
    pair = {label["name"] for label in records(dataset)["n02123045/cat-and-coffee.jpg"]["labels"]}
    assert "tabby" in pair and len(pair) > 1

    code = (
        "import labelmill, sys; labelmill.relabel_imagenet('labelmill-demo/photos', 'labelmill-demo/dataset', "
        "scorer={'model': None}, decide={'threshold': 0}); print(labelmill.__file__, *sys.modules)"
    )
    path, *modules = subprocess.check_output([sys.executable, "-c", code], text=True, **options).split()
    assert path.startswith(str(tmp_path)) and not {"torch", "ray"} & set(modules)
    index = json.loads((dataset / "index.json").read_text())
    assert index["version"] == "v2" and not any(row["dropped"] for row in labelmill.open_dataset(dataset).annotations())
    assert [len(model["revision"]) for model in index["lineage"]["models"]] == [40, 40]
