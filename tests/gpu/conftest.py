"""These tests need only `labelmill.models`, and no network. Without a GPU, they run on a simulated one."""

from contextlib import nullcontext

import pytest
import torch

from tests.gpu.simulation import simulated_gpu


@pytest.fixture
def on_both(monkeypatch):
    """Runs a function of a device on the CPU and on the GPU, each from one seed, and returns the two results."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def run(function):
        gpu = nullcontext() if torch.cuda.is_available() else simulated_gpu()
        results = []
        for name, context in (("cpu", nullcontext()), ("cuda", gpu)):
            torch.manual_seed(0)
            with context:
                results.append(function(torch.device(name)))
        return results

    return run
