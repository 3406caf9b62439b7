"""Settings that every training flow has."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from labelmill.settings.base import ClusterSettings, Count, FlowSettings, Fraction, Location, Section, by_preset


class Source(Section):
    path: Location
    images: Location | None = None
    exact: bool | None = None


SourceOrPath = Annotated[Source, BeforeValidator(lambda one: one if isinstance(one, dict | Source) else {"path": one})]
LearningRate = Annotated[float, Field(gt=0)]


class DataSettings(Section):
    sources: list[SourceOrPath] = []
    """More sources to mix in: paths, or objects with `path`, and optionally `images` and `exact`."""
    val: SourceOrPath | None = None
    """The source to validate on. By default, images that are held out of `source`."""
    holdout: Annotated[Fraction, Field(lt=1)] = 0.05
    """The share that is held out, up to 5,000 images. A source of under 100 images is validated on itself."""


class TrainRunSettings(ClusterSettings):
    workers: Count | None = None
    """How many processes share each batch. By default one per GPU, with four images or more each; or one."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
    """The time between checkpoints, which is about the most that a crash loses."""


class TrainSettings(Section):
    epochs: Count = by_preset(20)
    """Passes over the training images."""
    batch_size: Count = by_preset(16)
    """Images per step, over all workers."""
    optimiser: Literal["adamw", "sgd"] = "adamw"
    """`sgd` has Nesterov momentum 0.937."""
    rate: LearningRate | None = by_preset(None)
    """The peak learning rate. By default it suits the model and its starting weights."""
    decay: Annotated[float, Field(ge=0)] = by_preset(0.05)
    """Weight decay. Biases and norms have none."""
    validations: Count = 5
    """How many times the model is validated, at even intervals; the last is at the end."""


class TrainingSettings(FlowSettings):
    run: TrainRunSettings = TrainRunSettings()
    """Where and how the work runs."""
    data: DataSettings = DataSettings()
    """What is trained and validated on, besides `source`."""
    train: TrainSettings = TrainSettings()
    """The optimisation."""
