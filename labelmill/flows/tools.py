"""The commands that need no Ray, as flows that `labelmill serve` can schedule. Each one's result is an artifact."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import prefect

import labelmill
from labelmill.flows.artifacts import publish_lines
from labelmill.flows.steps import forward_logs
from labelmill.settings.base import Location, Share
from labelmill.settings.tools import Format

_flow = prefect.flow(persist_result=False)


def _reported(work: Callable[[], list[str]]) -> None:
    with ExitStack() as cleanup:
        forward_logs(cleanup)
        publish_lines(work())


@_flow
def evaluate(
    dataset: Location,
    truth: Location,
    threshold: Share | None = None,
    aliases: Location | None = None,
    ignore: list[str] | None = None,
) -> None:
    """Measure a dataset's labels, or a trained model, against human labels."""
    _reported(lambda: labelmill.evaluate(dataset, truth, threshold, aliases, ignore or ()).lines)


@_flow
def export(dataset: Location, format: Format, output: Location, prompts: list[str] | None = None) -> None:
    """Write a dataset in another format, or a detector as ONNX."""
    _reported(lambda: [labelmill.export(dataset, format, output, prompts or ())])


@_flow
def verify(dataset: Location) -> None:
    """Check every file of a dataset against its index."""
    _reported(lambda: [labelmill.verify(dataset)])


@_flow
def predict(
    run: Location, images: Location, output: Location, prompts: list[str] | None = None, threshold: Share | None = None
) -> None:
    """Write a trained model's record for each image of a folder, as JSON Lines."""
    from labelmill.tasks.prediction.predicting import write_records

    decide = {"threshold": threshold}
    _reported(lambda: [write_records(labelmill.predict(run, images, prompts or (), decide=decide), output)])


TOOLS: list[Any] = [evaluate, export, verify, predict]
