"""Every flow, by name. The command line and `labelmill serve` are built from this table."""

from typing import NamedTuple

from labelmill.settings.base import FlowSettings
from labelmill.settings.ground import GroundSettings
from labelmill.settings.relabel import RelabelSettings
from labelmill.settings.yolo_world import YoloWorldSettings


class FlowEntry(NamedTuple):
    settings: type[FlowSettings]
    module: str  # it has `flow`, for Prefect, and `models`, which lists the models that some settings need


FLOWS = {
    "relabel-imagenet": FlowEntry(RelabelSettings, "labelmill.flows.relabel"),
    "ground-captions": FlowEntry(GroundSettings, "labelmill.flows.ground"),
    "train-yolo-world": FlowEntry(YoloWorldSettings, "labelmill.flows.yolo_world"),
}
