"""The settings of bootstrap-ram."""

from typing import ClassVar

from labelmill.settings.base import Count, LabellingSettings, Location, Section, Sections, by_preset
from labelmill.settings.ram import RamSettings, Side, TaggerDataSettings, TaggerSettings, TaggerTrainSettings
from labelmill.settings.tags import CleanSettings, TagDecideSettings, TagSettings, VocabularySettings
from labelmill.settings.training import LearningRate


class FineTuneSettings(Section):
    source: Location | None = None
    """A smaller, better set to end on. By default the cleaned one; a frozen encoder then skips this step."""
    resolution: Side = 384
    """The side of the square that a timm encoder sees in this step."""
    epochs: Count = 2
    """Passes over its images."""
    batch_size: Count = by_preset(16)
    """Images per step, over all workers."""
    rate: LearningRate | None = None
    """The peak learning rate. By default a twentieth of the first training's."""


class BootstrapSettings(LabellingSettings):
    """From captions to a tagger: parse, train a baseline, generate, clean, retrain, fine-tune."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": RamSettings.presets["gpu"],
        "paper": RamSettings.presets["paper"] | TagSettings.presets["paper"] | {"finetune": {"batch_size": 208}},
    }

    decide: TagDecideSettings = TagDecideSettings()
    """Which tags are kept, as in tag-images."""
    vocabulary: VocabularySettings = VocabularySettings()
    """The tags that there are, as in tag-images."""
    clean: CleanSettings = CleanSettings()
    """How wrong tags are removed, as in tag-images."""
    data: TaggerDataSettings = TaggerDataSettings()
    """What is trained and validated on, as in train-ram."""
    train: TaggerTrainSettings = TaggerTrainSettings()
    """The optimisation of the baseline and of the retrained model."""
    model: TaggerSettings = TaggerSettings()
    """The tagger, as in train-ram."""
    finetune: FineTuneSettings = FineTuneSettings()
    """The last step."""
