import hashlib
import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import skimage.data
from PIL import Image

import labelmill
from labelmill.settings.registry import FLOWS
from labelmill.storage import files
from labelmill.storage.dataset.verify import find_faults
from labelmill.tasks.cluster.layout import Layout
from labelmill.tasks.cluster.worker import Worker

ROOT = Path(__file__).parent.parent
BUILT_IN = [name for name, entry in FLOWS.items() if entry.module.startswith("labelmill.")]  # without the toy


def photo(name):
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def make_source(folder, count, start=0, classes=("ant", "bee", "cat"), side=24):
    """Class folders of small distinct JPEGs. Returns their ids."""
    ids = []
    for number in range(start, start + count):
        random = np.random.default_rng(number)
        pixels = random.integers(0, 200, 3) + random.integers(0, 55, (side, side + 8, 3))
        path = Path(folder, classes[number % len(classes)], f"{number:05d}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        ids.append(f"{path.parent.name}/{path.name}")
    return ids


def records(dataset):
    return {record["id"]: record for _, record in labelmill.open_dataset(dataset)}


def rejects(dataset):
    return {row["id"]: row["reason"] for row in files.read_table(f"{dataset}/rejected.parquet").to_pylist()}


def assert_accounts_for(dataset, ids):
    opened = labelmill.open_dataset(dataset)
    assert find_faults(opened) == []
    assert sorted([*(record["id"] for _, record in opened), *rejects(dataset)]) == sorted(ids)


def snapshot(folder):
    """The content and the time of change of every file."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns) for path in paths}


def batches(journal):
    path = Path(journal, "batches")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def processed(journal):
    return [name for batch in batches(journal) for name in batch["ids"]]


def wait_for(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def standalone_environment(**extra):
    """As in a user's shell: without the Prefect server and the Ray that other tests share."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_API", "RAY_"))}
    return ours | extra


def start_toy(source, output, environment=None, **settings):
    command = [
        sys.executable,
        "-m",
        "tests.toy",
        json.dumps({"source": str(source), "output": str(output), **settings}),
    ]
    return subprocess.Popen(
        command,
        env=environment or standalone_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def cli(*arguments, **options):
    command = [sys.executable, "-m", "labelmill", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"env": standalone_environment(), **options})


def program(name):
    path = shutil.which(name, path=os.pathsep.join([str(ROOT / ".tools/bin"), f"{sys.prefix}/bin", os.environ["PATH"]]))
    return path or unavailable(f"{name} is not installed")


def unavailable(reason):
    """Skip a test that lacks a model or a program. In CI it fails, or a broken download would pass for green."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def listening_addresses(process):
    import psutil

    found = set()
    for member in (process, *process.children(recursive=True)):
        try:
            found |= {one.laddr.ip for one in member.net_connections() if one.status == psutil.CONN_LISTEN}
        except psutil.NoSuchProcess:
            continue
    return {address.removeprefix("::ffff:") for address in found}


def all_ended(processes):
    import psutil

    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def label_here(flow, source, output, pool=None, **sections):
    """A labelling flow's own steps in this process, without Prefect or Ray."""
    from labelmill.tasks.run import Launch, Run

    module = import_module(FLOWS[flow].module)
    attempt = inspect.getclosurevars(module.flow.fn).nonlocals["attempt"]
    settings = FLOWS[flow].settings.parse({"source": source, "output": output, "preset": "cpu", **sections})
    with ExitStack() as cleanup:
        cleanup.enter_context(mock.patch.dict(os.environ))
        for owner in (module.__name__, "labelmill.flows.runtime.define"):
            cleanup.enter_context(mock.patch(f"{owner}.step", lambda title, function: function, create=True))
        launch = Launch(None, pool=pool or OwnProcess())
        run = Run(flow, settings, launch, lambda *_: nullcontext(lambda count: None), cleanup)
        return inspect.getclosurevars(attempt).nonlocals["steps"](run)


def train_here(flow, source, output, device="cpu", **sections):
    """A training flow's own steps in this process, which spares a test the start of Prefect and Ray Train."""
    import torch

    from labelmill.tasks.run import FlowRun, Launch
    from labelmill.tasks.train.classifier.setup import plan_classifier
    from labelmill.tasks.train.loop import train
    from labelmill.tasks.train.publish import publish_model
    from labelmill.tasks.train.ram.setup import plan_tagger
    from labelmill.tasks.train.yolo_world.setup import plan_detector

    plan = {"train-classifier": plan_classifier, "train-ram": plan_tagger, "train-yolo-world": plan_detector}[flow]
    readers = sections.pop("readers", 0)
    settings = FLOWS[flow].settings.parse({"source": source, "output": output, "preset": "cpu", **sections})
    with ExitStack() as cleanup:
        run = FlowRun(flow, settings, Launch(None), None, cleanup)
        job, data = plan(run)
        train(job, torch.device(device), readers)
        return publish_model(run, job, data)


def command(capsys, *arguments):
    """The command line in this process. Returns its status, its output and its errors."""
    from labelmill.cli import main

    capsys.readouterr()
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def weights_of(run):
    from safetensors.torch import load_file

    return load_file(Path(run, "model.safetensors"))


class OwnProcess:
    """A pool whose one worker is this process."""

    layout = Layout(1, 1, 0)

    def __init__(self):
        self._worker = Worker(1, 4)

    def map(self, stage, jobs):
        self._worker.load(stage)
        return [(job, self._worker.run(job)) for job in jobs]

    def call(self, function, title):
        return function()

    def close(self):
        pass


class NoWork(OwnProcess):
    def map(self, *_):
        raise AssertionError("a model was asked for")

    call = map


def tiny_models(grounders, backbones, clip):
    """The settings of a class list, with random weights."""
    models = {"grounder": {"model": grounders["owlv2"]}, "features": {"model": backbones["dinov2"]}}
    return models | {"scorer": {"model": clip}, "run": {"precision": "float32"}}
