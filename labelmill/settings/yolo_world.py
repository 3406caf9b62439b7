from typing import Annotated, ClassVar, Literal

from pydantic import Field

from labelmill.settings.base import Count, Fraction, Location, Names, Section, Sections, by_preset
from labelmill.settings.training import DataSettings, TrainingSettings, TrainSettings

OPENAI_CLIP = "timm/vit_base_patch32_clip_224.openai"


class DetectorSettings(Section):
    size: Literal["N", "S", "M", "L", "X"] = by_preset("N")
    """The paper's sizes, or `N`, which is half as wide as `S`."""
    version: Literal["v1", "v2"] = by_preset("v2")
    """`v1` is the paper's model. `v2` has a BatchNorm head and no Image-Pooling Attention."""
    resolution: Annotated[int, Field(ge=64, multiple_of=32)] = by_preset(256)
    """The longer side of an image, in pixels."""
    backbone: Location | None = by_preset("timm/resnet18.a1_in1k")
    """A pretrained timm model with strides 8, 16 and 32; `none` is Darknet from scratch."""
    init: Location | None = None
    """Fine-tune this run, or these imported weights. Their size, version, backbone and text encoder are kept."""
    priors: bool = by_preset(True)
    """Start with small boxes and bolder scores, so that a short run learns small objects too."""
    fusion: bool = True
    """Off, the neck does not see the texts: the closed-set model."""
    masks: bool = False
    """Add the segmentation head, which learns from the regions that have masks."""


class TextSettings(Section):
    model: Location = by_preset("timm/ViT-B-16-SigLIP")
    """The text encoder, in open_clip's format: a hub id or a folder."""
    rate: Fraction = 0
    """Its share of the learning rate. At 0 it is frozen; the paper fine-tunes it at 0.01."""
    centre: bool = by_preset(True)
    """Take the training texts' mean off every text, which lets a short run tell them apart."""


class BoxDataSettings(DataSettings):
    exact: bool | None = None
    """Whether the boxes of `source` are exact. By default they are, unless labelmill made them."""
    unseen: Names = []
    """Classes to hide from training, and to score apart."""


class BoxTrainSettings(TrainSettings):
    batch_size: Count = by_preset(8)
    """Images per step, over all workers."""
    only: Literal["all", "masks"] = "all"
    """`masks` trains the segmentation head alone, and leaves detection as it is."""
    vocabulary: Annotated[int, Field(ge=2)] = 80
    """The most texts per sample."""
    other_phrases: bool = by_preset(True)
    """Fill a captioned sample's vocabulary with other images' phrases. Off, it is padded with blanks."""
    mosaic: Fraction = by_preset(0.7)
    """The share of training, from its start, in which samples are mosaics."""
    mixup: Fraction = 0
    """The chance that two mosaics are blended."""
    zoom: Annotated[Fraction, Field(lt=1)] = by_preset(0.5)
    """Samples are scaled by 1 plus or minus this."""


class YoloWorldSettings(TrainingSettings):
    """Train the open-vocabulary detector YOLO-World on boxes with phrases or classes."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": {
            "model": {"size": "S", "resolution": 640, "backbone": "timm/resnet50.a1_in1k"},
            "text": {"model": OPENAI_CLIP},
            "train": {"epochs": 50, "batch_size": 32, "mosaic": 0.9},
        },
        "paper": {
            "model": {"size": "L", "version": "v1", "resolution": 640, "backbone": None, "priors": False},
            "text": {"model": OPENAI_CLIP, "centre": False},
            "train": {
                "epochs": 100,
                "batch_size": 512,
                "decay": 0.2,
                "mosaic": 0.98,
                "zoom": 0.9,
                "other_phrases": False,
            },
        },
    }

    data: BoxDataSettings = BoxDataSettings()
    """What is trained and validated on, besides `source`."""
    train: BoxTrainSettings = BoxTrainSettings()
    """The optimisation and the augmentations."""
    model: DetectorSettings = DetectorSettings()
    """The detector."""
    text: TextSettings = TextSettings()
    """The text encoder."""
