from typing import Any, Self

from pydantic import Field, model_validator

from labelmill.settings.base import ClusterSettings, Count, FlowSettings, Fraction, Location, Names, Section
from labelmill.settings.registry import FLOWS, FlowEntry, engines, find_engine


class StepSettings(Section):
    engine: str = Field(default="relabel-imagenet", json_schema_extra=lambda schema: schema.update(enum=[*engines()]))
    """The flow that labels. Its own trainer follows."""
    label: dict[str, dict[str, Any]] = {}
    """That flow's sections, such as `{"decide": {"threshold": 0.5}}`."""
    train: dict[str, dict[str, Any]] = {}
    """The trainer's sections, such as `{"train": {"epochs": 5}}`."""

    def flows(self) -> list[tuple[FlowEntry, FlowSettings]]:
        """The engine and its trainer, each with its own settings."""
        engine = find_engine(self.engine)
        both = ((engine, self.label), (FLOWS[engine.trainer], self.train))
        return [(entry, entry.settings.parse(sections | {"source": ".", "output": "."})) for entry, sections in both]

    @model_validator(mode="after")
    def _check_now(self) -> Self:
        """A mistake in the trainer's settings must not wait until the labelling is done."""
        if self.model_fields_set:
            self.flows()
        return self


class GateSettings(Section):
    truth: Location | None = None
    """Human labels for some of the images, as `labelmill evaluate` takes them. Required."""
    aliases: Location | None = None
    """For boxes and tags: JSON that maps words to the truth's classes."""
    ignore: Names = []
    """Classes to leave out."""
    precision: Fraction = 0.5
    """The least precision of the labels that the engine made. The low end of its 90% interval must reach this."""
    recall: Fraction = 0.1
    """The least recall, in the same way."""
    min_labels: Count = 30
    """How many of the engine's labels the truth must be able to score."""
    label_drift: Fraction = 0.25
    """By what fraction the new images' labels per image may differ from the earlier ones'. 1 allows any."""
    class_drift: Fraction = 0.25
    """What fraction of the new images' labels may have moved to other classes."""
    reject_drift: Fraction = 0.1
    """By how much the fraction of the new images that is rejected may differ."""


class GatedRunSettings(ClusterSettings):
    workers: Count | None = None
    """How many workers both flows have."""


class GatedDecideSettings(Section):
    threshold: Fraction | None = None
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
