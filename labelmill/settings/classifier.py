from typing import Annotated, ClassVar, Literal

from pydantic import Field

from labelmill.settings.base import Count, Fraction, Location, Section, Sections, by_preset
from labelmill.settings.training import TrainingSettings, TrainSettings

Spread = Annotated[float, Field(ge=0)]


class NetworkSettings(Section):
    name: Location = by_preset("timm/convnext_tiny.fb_in22k_ft_in1k")
    """A pretrained timm model to fine-tune, as a hub id or a folder; or a bare architecture, such as `resnet50`."""
    resolution: Annotated[int, Field(ge=32)] | None = None
    """The side of the square that it sees. By default the model's own."""
    frozen: Annotated[Fraction, Field(lt=1)] = by_preset(0.8)
    """The share of a pretrained model's weight tensors, from the input on, that stay as they are."""
    init: Location | None = None
    """Start from this train-classifier run instead. Classes that it knows keep their weights."""


class ClassifierTrainSettings(TrainSettings):
    epochs: Count = by_preset(5)
    """Passes over the training images."""
    validations: Count = 2
    """How many times the model is validated, at even intervals; the last is at the end."""
    targets: Literal["soft", "hard", "original", "maps"] = "soft"
    """The labels' scores; 1 for those of 0.5 or more; the original label alone; or label maps under the crop."""
    maps: Location | None = None
    """The folder of label maps in ReLabel's layout, for `train.targets=maps`."""
    crop: Annotated[Fraction, Field(gt=0)] = by_preset(0.5)
    """The least share of an image that a random crop keeps."""
    mixup: Spread = by_preset(0.1)
    """Mixup's alpha, or 0 for none."""
    cutmix: Spread = by_preset(0)
    """CutMix's alpha, or 0 for none. With both, each batch has one of the two."""


class ClassifierSettings(TrainingSettings):
    """Train any timm classifier on soft, several labels per image."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": {"model": {"frozen": 0}, "train": {"epochs": 20, "batch_size": 128, "cutmix": 1}},
        "paper": {
            "model": {"name": "resnet50", "frozen": 0},
            "train": {"epochs": 300, "batch_size": 1024, "crop": 0.08, "mixup": 0.2, "cutmix": 1},
        },
    }

    train: ClassifierTrainSettings = ClassifierTrainSettings()
    """The optimisation, the targets and the augmentations."""
    model: NetworkSettings = NetworkSettings()
    """The classifier."""
