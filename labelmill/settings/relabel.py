from typing import Annotated, ClassVar, Literal

from pydantic import Field

from labelmill.settings.base import Count, Fraction, LabellingSettings, Location, Section, Sections, by_preset

Pixels = Annotated[int, Field(ge=32, le=2048)]
_DINOV2_S, _DINOV2_L = "facebook/dinov2-small", "facebook/dinov2-with-registers-large"
_RESNET, _CONVNEXT = IMAGENET_TEACHERS = "timm/resnet50.a1_in1k", "timm/convnext_base.fb_in22k_ft_in1k"


class Cut(Section):
    feature: Literal["keys", "values", "tokens"] = "values"
    """The last block's keys or values, or the final patch tokens."""
    tau: Annotated[float, Field(ge=0, lt=1)]
    """Two patches are linked if their cosine exceeds this. A good value belongs to one backbone and feature."""
    n: Count = 3
    """How many cuts are made."""
    crf: bool = True
    """Refine each mask with the CRF."""
    model: Location | None = None
    """The backbone, if it is not `features.model`."""
    size: Pixels | None = None
    """The image's side in pixels, if it is not `features.size`."""


class FeatureSettings(Section):
    model: Location = by_preset(_DINOV2_S)
    """The DINO, DINOv2 or DINOv3 backbone whose patch tokens the labeler reads: a hub id or a folder."""
    size: Pixels = by_preset(392)
    """The side of the square that images are resized to, rounded down to whole patches."""
    views: Annotated[int, Field(ge=0)] = 2
    """How many more features are stored per mask for training, each with a quarter of the patches dropped."""


class MaskCutSettings(Section):
    cuts: Annotated[list[Cut], Field(min_length=1)] = by_preset([Cut(tau=0.3), Cut(feature="tokens", tau=0.35)])
    """The settings whose masks are pooled. Each has `feature`, `tau`, `n`, `crf`, and optionally `model` and `size`."""


class TeacherSettings(Section):
    kind: Literal["auto", "maps", "timm", "probe"] = "auto"
    """`auto` is `maps` if `teacher.maps` is set, `timm` for ImageNet's WordNet ids, and `probe` for other classes."""
    model: Location = by_preset(_RESNET)
    """The timm classifier: a hub id or a folder. Its outputs are the dataset's classes, in order."""
    maps: Location | None = None
    """The folder of ReLabel's label maps: one `.pt` file per image, under the image's own relative path."""
    keep: Fraction = 0.75
    """A mask trains the labeler if the teacher gives the original label more than this."""


class ScorerSettings(Section):
    model: Location | None = by_preset("timm/ViT-B-16-SigLIP")
    """A SigLIP model in open_clip's format that checks each mask against the class names; `none` goes without."""


class LabelerSettings(Section):
    path: Location | None = None
    """Use the labeler of this dataset, or this labeler file, instead of training one."""
    min_images: Count = 10
    """With fewer images than this in the median class, no MLP is trained and the teacher labels the masks."""
    hidden: Count = 1024
    """The width of the MLP."""
    folds: Count = by_preset(5)
    """Each image is labelled by an MLP trained without its fold. With 1, one MLP is trained on everything."""
    calibrate: bool = by_preset(True)
    """Weigh the MLP, the teacher and the scorer into calibrated scores. Off, a mask gets the MLP's own top class."""


class LabelerTrainSettings(Section):
    epochs: Count = by_preset(20)
    """Passes over the selected masks when the MLP is trained."""


class DecideSettings(Section):
    threshold: Fraction | None = by_preset(None)
    """The score that a mask needs to be kept as a region and a label: by default 0.1 if soft, 0.5 if hard."""
    strategy: Literal["soft", "hard"] = "soft"
    """`soft` keeps each label's score; `hard` makes it 1."""
    add: Literal["original", "predicted", "nothing"] = "original"
    """What joins the masks' labels: the original label at score 1, or the class predicted for the whole image."""
    pairs: Location | None = None
    """Human multi-labels, as ReaL's lists or COCO instances. Classes that occur together there are added together."""
    pairing: Literal["thresholds", "propagate"] = "thresholds"
    """Add a partner class if its own score passes a lowered threshold, or raise it by its co-occurrence."""


class RelabelSettings(LabellingSettings):
    """Give single-label images every label they deserve, each with a score and a mask."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": {
            "features": {"model": _DINOV2_L, "size": 336},
            "maskcut": {
                "cuts": [
                    {"model": _DINOV2_S, "size": 392, "tau": 0.3},
                    {"model": _DINOV2_S, "size": 392, "feature": "tokens", "tau": 0.35},
                    {"feature": "keys", "tau": 0.6},
                ]
            },
            "teacher": {"model": _CONVNEXT},
            "scorer": {"model": "timm/ViT-B-16-SigLIP2"},
        },
        "paper": {
            "features": {"model": "facebook/dinov3-vitl16-pretrain-lvd1689m", "size": 512},
            "maskcut": {
                "cuts": [
                    {
                        "model": "facebook/dinov3-vitb16-pretrain-lvd1689m",
                        "size": 768,
                        "tau": 0.35,
                        "n": 4,
                        "crf": False,
                    },
                    {"model": "facebook/dinov2-with-registers-giant", "size": 672, "tau": 0.12},
                    {"model": _DINOV2_L, "size": 448, "tau": 0.12},
                    {"model": "facebook/dino-vitb8", "size": 480, "feature": "keys", "tau": 0.15},
                ]
            },
            "scorer": {"model": None},
            "labeler": {"folds": 1, "calibrate": False},
            "train": {"epochs": 300},
        },
    }

    decide: DecideSettings = DecideSettings()
    """Which labels are kept. Changing these loads no model."""
    features: FeatureSettings = FeatureSettings()
    """The backbone."""
    maskcut: MaskCutSettings = MaskCutSettings()
    """How objects are found."""
    teacher: TeacherSettings = TeacherSettings()
    """The model that chooses training masks, and that labels when there is too little data."""
    scorer: ScorerSettings = ScorerSettings()
    """The image-text model that gives a second opinion."""
    labeler: LabelerSettings = LabelerSettings()
    """The MLP that classifies masks."""
    train: LabelerTrainSettings = LabelerTrainSettings()
    """How the MLP is trained."""
