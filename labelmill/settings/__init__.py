"""Every flow, by name. The command line and `labelmill serve` are built from this table."""

from typing import NamedTuple

from labelmill.settings.base import FlowSettings
from labelmill.settings.classifier import ClassifierSettings
from labelmill.settings.gated import GatedSettings
from labelmill.settings.ground import GroundSettings
from labelmill.settings.ram import BootstrapSettings, RamSettings
from labelmill.settings.relabel import RelabelSettings
from labelmill.settings.tags import TagSettings
from labelmill.settings.yolo_world import YoloWorldSettings


class FlowEntry(NamedTuple):
    settings: type[FlowSettings]
    module: str  # it has `flow`, for Prefect, and `models`, which lists the models that some settings need
    libraries: tuple[str, ...] = ()  # what its first worker can import while the rest is starting


_LIBRARIES = ("transformers.modeling_utils", "open_clip", "numba")
FLOWS = {
    "relabel-imagenet": FlowEntry(RelabelSettings, "labelmill.flows.relabel", (*_LIBRARIES, "scipy.ndimage")),
    "ground-captions": FlowEntry(GroundSettings, "labelmill.flows.ground", (*_LIBRARIES, "spacy")),
    "tag-images": FlowEntry(TagSettings, "labelmill.flows.tags", (*_LIBRARIES, "spacy")),
    "train-classifier": FlowEntry(ClassifierSettings, "labelmill.flows.classifier"),
    "train-yolo-world": FlowEntry(YoloWorldSettings, "labelmill.flows.yolo_world"),
    "train-ram": FlowEntry(RamSettings, "labelmill.flows.ram"),
    "bootstrap-ram": FlowEntry(BootstrapSettings, "labelmill.flows.bootstrap"),
    "label-check-train": FlowEntry(GatedSettings, "labelmill.flows.gated"),
}
