"""An engine that registers itself, as tests/toy.py does, is a full member without a change anywhere else."""

import json
from dataclasses import dataclass
from typing import ClassVar

import pytest

import labelmill
from labelmill.errors import LabelmillError
from labelmill.flows.runtime.define import declared_flow
from labelmill.settings.registry import FLOWS
from tests.helpers import command
from tests.toy import Redness


@pytest.fixture
def truth(job):
    (job.folder / "red.json").write_text(json.dumps([name for name, own in job.expected().items() if "red" in own]))
    return job.folder / "red.json"


def test_it_has_a_command_its_own_columns_and_its_own_metric(engine, job, truth, capsys, monkeypatch):
    assert command(capsys, "toy", "--source", job.source, "--output", job.output)[0] == 0
    assert "toy" in labelmill.__all__ and job.labels() == job.expected()
    assert labelmill.evaluate(job.output, truth).figures.items() >= {"precision": 1, "recall": 1}.items()
    assert labelmill.evaluate(job.output, truth, 0.7).figures["recall"] < 1
    monkeypatch.delitem(FLOWS, "toy")
    with pytest.raises(LabelmillError, match="There is no engine 'toy'"):
        labelmill.evaluate(job.output, truth)


@pytest.mark.slow
def test_it_is_checked_and_trained_on_by_label_check_train(engine, job, truth):
    train = {"model": {"name": "test_resnet", "resolution": 32}, "train": {"epochs": 1}}
    gate = {"truth": truth, "precision": 0.8, "recall": 0.8, "min_labels": 10}
    labelmill.label_check_train(job.source, job.output, steps={"engine": "toy", "train": train}, gate=gate)
    assert labelmill.load_predictor(job.output).names == ["red", "ant", "bee", "cat"]


def test_a_stage_that_reads_what_no_stage_gives_fails_before_any_work(engine, job):
    @dataclass
    class Brightness(Redness):
        reads: ClassVar = ("redness", "greenness")

    flow = declared_flow("toy", Redness, Brightness)(lambda run: pytest.fail("a step ran"))
    with pytest.raises(TypeError, match="Brightness reads greenness, which no stage before it gives"):
        flow(str(job.source), str(job.output))
