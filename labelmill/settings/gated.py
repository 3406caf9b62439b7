from typing import Any, Literal, Self

from pydantic import model_validator

from labelmill.settings.base import ClusterSettings, Count, FlowSettings, Location, Names, Section, Settings, Share
from labelmill.settings.classifier import ClassifierSettings
from labelmill.settings.ground import GroundSettings
from labelmill.settings.ram import RamSettings
from labelmill.settings.relabel import RelabelSettings
from labelmill.settings.tags import TagSettings
from labelmill.settings.yolo_world import YoloWorldSettings

ENGINES: dict[str, tuple[type[Settings], str, type[Settings]]] = {
    "relabel-imagenet": (RelabelSettings, "train-classifier", ClassifierSettings),
    "ground-captions": (GroundSettings, "train-yolo-world", YoloWorldSettings),
    "tag-images": (TagSettings, "train-ram", RamSettings),
}


class StepSettings(Section):
    engine: Literal["relabel-imagenet", "ground-captions", "tag-images"] = "relabel-imagenet"
    """The flow that labels. Its own trainer follows."""
    label: dict[str, dict[str, Any]] = {}
    """That flow's sections, such as `{"decide": {"threshold": 0.5}}`."""
    train: dict[str, dict[str, Any]] = {}
    """The trainer's sections, such as `{"train": {"epochs": 5}}`."""

    @model_validator(mode="after")
    def _check_now(self) -> Self:
        """A mistake in the trainer's settings must not wait until the labelling is done."""
        labelling, _, training = ENGINES[self.engine]
        for settings, sections in ((labelling, self.label), (training, self.train)):
            settings.parse(sections | {"source": ".", "output": "."})
        return self


class GateSettings(Section):
    truth: Location | None = None
    """Human labels for some of the images, as `labelmill evaluate` takes them. Required."""
    aliases: Location | None = None
    """For boxes and tags: JSON that maps words to the truth's classes."""
    ignore: Names = []
    """Classes to leave out."""
    precision: Share = 0.5
    """The least precision of the labels that the engine made."""
    recall: Share = 0.1
    """The least recall."""


class GatedRunSettings(ClusterSettings):
    workers: Count | None = None
    """How many workers both flows have."""


class GatedDecideSettings(Section):
    threshold: Share | None = None
    """The labelling flow's threshold. By default its own."""


class GatedTrainSettings(Section):
    epochs: Count | None = None
    """The trainer's epochs. By default its own."""


class GatedSettings(FlowSettings):
    """Label what is new, check it against a labelled sample, and train only if it passes."""

    run: GatedRunSettings = GatedRunSettings()
    """Where and how the work runs."""
    decide: GatedDecideSettings = GatedDecideSettings()
    """Which labels are kept."""
    train: GatedTrainSettings = GatedTrainSettings()
    """How long the model is trained."""
    steps: StepSettings = StepSettings()
    """The two flows."""
    gate: GateSettings = GateSettings()
    """What the labels must reach."""
