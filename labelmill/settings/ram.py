from typing import Annotated, ClassVar

from pydantic import Field

from labelmill.settings.base import Count, Fraction, Location, Section, Sections, by_preset
from labelmill.settings.tags import Templates
from labelmill.settings.training import DataSettings, TrainingSettings, TrainSettings

OPENAI_CLIP_16 = "timm/vit_base_patch16_clip_224.openai"
Side = Annotated[int, Field(ge=64, multiple_of=32)]


class TaggerSettings(Section):
    encoder: Location | None = by_preset(None)
    """A timm image encoder. With `none`, the scorer's is used frozen, and its view of each image is cached."""
    scorer: Location = by_preset("timm/ViT-B-16-SigLIP")
    """The image-text model, in open_clip's format, that makes the label queries and is distilled from."""
    resolution: Side = 224
    """The side of the square that a timm encoder sees."""
    width: Annotated[int, Field(ge=64, multiple_of=64)] = by_preset(128)
    """The width of the decoder and of the caption branch."""
    caption_layers: Annotated[int, Field(ge=0)] = by_preset(0)
    """The depth of each half of the caption branch: 0 for none, or 2 and more."""
    tokenizer: Location = "google-bert/bert-base-uncased"
    """The caption branch's word pieces."""
    templates: Templates = by_preset(1)
    """How many sentences each tag's name is put in, to make its query."""
    init: Location | None = None
    """Fine-tune this run, or these imported weights, at `model.resolution`. Their other settings are kept."""


class TaggerTrainSettings(TrainSettings):
    epochs: Count = 5
    """Passes over the training images."""
    validations: Count = 2
    """How many times the model is validated, at even intervals; the last is at the end."""


class TaggerDataSettings(DataSettings):
    holdout: Annotated[Fraction, Field(lt=1)] = 0.1
    """The share that is held out, up to 5,000 images, to validate on and to set each tag's threshold."""


def _full_size(encoder: str, batch_size: int) -> Sections:
    model = {"encoder": encoder, "scorer": OPENAI_CLIP_16, "width": 768, "caption_layers": 12, "templates": 57}
    return {"model": model, "train": {"batch_size": batch_size}}


class RamSettings(TrainingSettings):
    """Train the open-set tagger RAM on tags and captions."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": _full_size("timm/swin_base_patch4_window7_224.ms_in22k", 32),
        "paper": _full_size("timm/swin_large_patch4_window7_224.ms_in22k", 416),
    }

    data: TaggerDataSettings = TaggerDataSettings()
    """What is trained and validated on, besides `source`."""
    train: TaggerTrainSettings = TaggerTrainSettings()
    """The optimisation."""
    model: TaggerSettings = TaggerSettings()
    """The tagger."""
