"""The commands that need no Ray, as flows that `labelmill serve` can schedule. Each one's result is an artifact.

Prefect takes each form's help from the `Args` of its docstring.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Any

import prefect

import labelmill
from labelmill.flows.runtime.artifacts import publish_lines
from labelmill.flows.runtime.define import forward_logs
from labelmill.settings.base import Fraction, Location
from labelmill.settings.forms import NoNullDefault
from labelmill.settings.tools import Format

Threshold = Annotated[Fraction | None, NoNullDefault]
Texts = Annotated[list[str] | None, NoNullDefault]


def _tool(function: Callable[..., None]) -> prefect.Flow:
    return prefect.flow(description=str(function.__doc__).partition("\n")[0], persist_result=False)(function)


def _reported(flow: str, work: Callable[[], list[str]]) -> None:
    with ExitStack() as cleanup:
        forward_logs(cleanup)
        publish_lines(flow, work())


@_tool
def evaluate(
    dataset: Location,
    truth: Location,
    threshold: Threshold = None,
    aliases: Annotated[Location | None, NoNullDefault] = None,
    ignore: Texts = None,
) -> None:
    """Measure a dataset's labels, or a trained model, against human labels.

    Args:
        dataset: The output folder or URL of a labelling flow, or of a training flow.
        truth: The human labels: COCO instances, or ReaL's `real.json`.
        threshold: The score that counts. By default 0.5, or any kept box.
        aliases: For boxes and tags, a JSON file that maps words to the truth's classes.
        ignore: Classes to leave out, one per item.
    """
    _reported("evaluate", lambda: labelmill.evaluate(dataset, truth, threshold, aliases, ignore or ()).lines)


@_tool
def export(dataset: Location, format: Format, output: Location, prompts: Texts = None) -> None:
    """Write a dataset in another format, or a detector as ONNX.

    Args:
        dataset: The output folder or URL of a labelling flow; for `onnx`, of train-yolo-world.
        format: What to write. `coco`, `goldg`, `odvg` and `yolo` have boxes, and most others have labels.
        output: A folder, which gets the images too, or a file of annotations alone. Edited files are never replaced.
        prompts: For `onnx`, what to look for, one per item. By default the classes that it was trained on.
    """
    _reported("export", lambda: [labelmill.export(dataset, format, output, prompts or ())])


@_tool
def verify(dataset: Location) -> None:
    """Check every file of a dataset against its index.

    Args:
        dataset: The output folder or URL of a labelling flow, or an `index-vN.json` in it.
    """
    _reported("verify", lambda: [labelmill.verify(dataset)])


@_tool
def predict(
    run: Location, images: Location, output: Location, prompts: Texts = None, threshold: Threshold = None
) -> None:
    """Write a trained model's record for each image of a folder, as JSON Lines.

    Args:
        run: The output folder or URL of a training flow.
        images: An image, or a folder of them.
        output: The file to write. One that was edited is never replaced.
        prompts: What to look for, one per item. By default the classes that it was trained on.
        threshold: The score that a box or label needs. By default 0.1, or a tagger's own threshold for each tag.
    """
    from labelmill.tasks.predict.command import write_records

    def work() -> list[str]:
        records = labelmill.predict(run, images, prompts or (), decide={"threshold": threshold})
        return [f"Wrote {write_records(records, output):,} records to {output}"]

    _reported("predict", work)


TOOLS: list[Any] = [evaluate, export, verify, predict]
