"""Training as users run it: through Prefect and Ray Train, in processes of its own."""

import json
import subprocess
import sys
from copy import deepcopy

import psutil
import pytest
import torch
from torch import distributed, nn

from labelmill.models.train.shared_norm import SharedBatchNorm
from labelmill.tasks.train.ray_train import default_workers
from tests.helpers import all_ended, listening_addresses, standalone_environment, train_here, wait_for, weights_of
from tests.training.test_classifier import make_pairs

# Without mixing, which sees one worker's images alone, two workers do the arithmetic of one, BatchNorm's included.
SETTINGS = {
    "model": {"name": "test_resnet", "resolution": 32},
    "train": {"epochs": 60, "batch_size": 8, "mixup": 0, "optimiser": "sgd", "rate": 0.0003},
    "run": {"precision": "float32", "checkpoint_seconds": 0.5},
}


@pytest.mark.parametrize(
    ("gpus", "batch_size", "workers"), [(0, 16, 1), (8, 8, 2), (16, 16, 4), (8, 2, 1), (8, 128, 8), (6, 64, 4)]
)
def test_each_gpu_gets_an_equal_share_of_four_images_or_more(gpus, batch_size, workers):
    assert default_workers(gpus, batch_size) == workers


def normalise_a_share(rank, meeting, images):
    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=len(images))
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Conv2d(3, 4, 1, bias=False), nn.BatchNorm2d(4), nn.Tanh())
    shared = deepcopy(whole)
    expected = whole(images)
    (expected**3).sum().backward()
    with SharedBatchNorm():
        found = shared(images[[rank]])
    (found**3).sum().backward()
    torch.testing.assert_close(found, expected[[rank]])
    torch.testing.assert_close(shared.state_dict(), whole.state_dict())
    for ours, theirs in zip(shared.parameters(), whole.parameters()):
        distributed.all_reduce(ours.grad)
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    distributed.barrier()
    distributed.destroy_process_group()  # or Gloo's threads can abort the process as it ends


@pytest.mark.slow
def test_workers_with_an_image_each_normalise_as_one_with_all(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    images = torch.randn(2, 3, 5, 5) + torch.tensor([0, 3.0]).view(2, 1, 1, 1)
    torch.multiprocessing.spawn(normalise_a_share, (tmp_path / "meeting", images), nprocs=2)


@pytest.mark.slow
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
    found = weights_of(output)
    for name, expected in weights_of(tmp_path / "one").items():  # BatchNorm's statistics magnify rounding
        torch.testing.assert_close(found[name], expected, atol=2e-2 if ".running_" in name else 2e-3, rtol=1e-2)
