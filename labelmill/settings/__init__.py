"""Typed settings and presets, one file per flow. The command line, Python and Prefect's forms all use them.

Start with `base`. The built-in flows are registered below.
"""

from labelmill.settings.bootstrap import BootstrapSettings
from labelmill.settings.classifier import ClassifierSettings
from labelmill.settings.gated import GatedSettings
from labelmill.settings.ground import GroundSettings, has_class_list
from labelmill.settings.ram import RamSettings
from labelmill.settings.registry import Engine, FlowEntry, register
from labelmill.settings.relabel import RelabelSettings
from labelmill.settings.tags import TagSettings
from labelmill.settings.yolo_world import YoloWorldSettings

_LIBRARIES = ("transformers.modeling_utils", "open_clip", "numba")

register(
    Engine(
        "relabel-imagenet",
        RelabelSettings,
        "labelmill.flows.relabel",
        (*_LIBRARIES, "scipy.ndimage"),
        evaluator="labelmill.tasks.relabel.evaluate:evaluate_labels",
        trainer="train-classifier",
    ),
    Engine(
        "ground-captions",
        GroundSettings,
        "labelmill.flows.ground",
        (*_LIBRARIES, "spacy"),
        evaluator="labelmill.tasks.ground.evaluate:evaluate_boxes",
        trainer="train-yolo-world",
        boxes=True,
        follows_captions=lambda settings: not has_class_list(settings),
    ),
    Engine(
        "tag-images",
        TagSettings,
        "labelmill.flows.tags",
        (*_LIBRARIES, "spacy"),
        evaluator="labelmill.tasks.tags.evaluate:evaluate_tags",
        trainer="train-ram",
    ),
    FlowEntry("train-classifier", ClassifierSettings, "labelmill.flows.classifier"),
    FlowEntry("train-yolo-world", YoloWorldSettings, "labelmill.flows.yolo_world"),
    FlowEntry("train-ram", RamSettings, "labelmill.flows.ram"),
    FlowEntry("bootstrap-ram", BootstrapSettings, "labelmill.flows.bootstrap"),
    FlowEntry("label-check-train", GatedSettings, "labelmill.flows.gated"),
)
