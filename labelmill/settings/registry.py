"""The flows and engines that there are. Commands, Python functions and deployments are all built from `FLOWS`.

An entry names its code by strings, so that `--help` imports neither Prefect nor a model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.base import FlowSettings


@dataclass(frozen=True)
class FlowEntry:
    name: str
    settings: type[FlowSettings]
    module: str  # it has `flow`, for Prefect, and `models`, which lists the models that some settings need
    libraries: tuple[str, ...] = ()  # what its first worker can import while the rest is starting


@dataclass(frozen=True, kw_only=True)
class Engine(FlowEntry):
    """A flow that labels images, with what scores its datasets and what trains on them."""

    evaluator: str  # "module:function", which takes a Dataset and an EvaluationRequest
    trainer: str  # the name of a training flow
    boxes: bool = False  # whether its labels are boxes, and not classes of whole images
    # Whether a run with these settings boxes only what each caption names, so that no class is known to be absent.
    follows_captions: Callable[[dict], bool] = lambda settings: False


FLOWS: dict[str, FlowEntry] = {}


def register(*entries: FlowEntry) -> None:
    FLOWS.update({entry.name: entry for entry in entries})


def engines() -> dict[str, Engine]:
    return {name: entry for name, entry in FLOWS.items() if isinstance(entry, Engine)}


def find_engine(name: str) -> Engine:
    if name not in engines():
        raise LabelmillError(f"There is no engine {name!r}. The engines: {', '.join(engines())}.")
    return engines()[name]


def has_boxes(lineage: Mapping[str, Any]) -> bool:
    return lineage["flow"] in engines() and find_engine(lineage["flow"]).boxes


def follows_captions(lineage: Mapping[str, Any]) -> bool:
    """Whether the dataset with this lineage has boxes only for what each image's caption or labels name."""
    return lineage["flow"] in engines() and find_engine(lineage["flow"]).follows_captions(lineage["settings"])
