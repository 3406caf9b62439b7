"""Training as users run it: through Prefect and Ray Train, in processes of its own."""

import json
import subprocess
import sys

import psutil
import pytest
import torch

from tests.helpers import all_ended, listening_addresses, standalone_environment, train_here, wait_for, weights_of
from tests.training.test_classifier import make_pairs

pytestmark = pytest.mark.slow
# Without BatchNorm and mixing, which see one worker's images alone, two workers do the very arithmetic of one.
SETTINGS = {
    "model": {"name": "test_convnext", "resolution": 32},
    "train": {"epochs": 60, "batch_size": 8, "mixup": 0, "optimiser": "sgd", "rate": 0.002},
    "run": {"precision": "float32", "checkpoint_seconds": 0.5},
}


def test_two_workers_on_loopback_follow_one_through_a_dead_worker_and_a_killed_driver(tmp_path):
    source, output = make_pairs(tmp_path / "pairs"), tmp_path / "two"
    train_here("train-classifier", source, tmp_path / "one", **SETTINGS)
    changed = [f"{section}.{key}={value}" for section, some in SETTINGS.items() for key, value in some.items()]
    command = [sys.executable, "-m", "labelmill", "train-classifier", "--source", source, "--output", output]
    command += ["--set", "run.workers=2", *changed]

    def start():
        return psutil.Popen(
            command, env=standalone_environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def checkpoint():
        return next((path.stat().st_mtime_ns for path in output.glob("training/*/checkpoint.safetensors")), None)

    driver = start()
    wait_for(checkpoint)
    assert listening_addresses(driver) <= {"127.0.0.1", "::1"}
    next(one for one in driver.children(recursive=True) if "RayTrainWorker" in " ".join(one.cmdline())).kill()
    assert any("goes on from the last checkpoint" in line for line in driver.stdout)
    before = checkpoint()
    wait_for(lambda: checkpoint() != before)
    workers = [one for one in driver.children(recursive=True) if "RayTrainWorker" in " ".join(one.cmdline())]
    driver.kill()
    wait_for(lambda: all_ended(workers))
    assert len(workers) == 2 and not (output / "model.safetensors").exists()

    driver = start()
    assert "Validation: mAP" in driver.communicate()[0] and driver.returncode == 0
    one, two = (json.loads((tmp_path / run / "metrics.json").read_text())["training"] for run in ("one", "two"))
    assert [point["loss"] for point in two] == pytest.approx([point["loss"] for point in one], abs=2e-3)
    torch.testing.assert_close(weights_of(output), weights_of(tmp_path / "one"), atol=2e-3, rtol=0)
