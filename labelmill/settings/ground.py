from typing import Annotated, ClassVar, Literal

from pydantic import Field

from labelmill.settings.base import Count, Fraction, LabellingSettings, Location, Phrases, Section, Sections, by_preset


class PhraseSettings(Section):
    fixed: Phrases | None = None
    """A class list, which is looked for in every image instead of a caption's phrases: a list, or text with commas."""
    file: Location | None = None
    """The same, from a file: a class on each line, or a table with `name` and any of `prompts`, `threshold`, `keep`."""
    every_caption: bool = False
    """Look for the phrases of all of an image's captions, and not of the first alone."""
    from_labels: bool = False
    """Look for each image's existing labels or tags, instead of its caption's phrases."""
    parser: Location = "en_core_web_sm"
    """The English spaCy pipeline that parses captions: an installed package or a folder."""


class ExampleSettings(Section):
    path: Location | None = None
    """Images whose every object has a box, such as COCO JSON. They teach the classes, and measure the quality."""
    images: Location | None = None
    """The folder of their images. By default `images` beside the file, the file's own folder, or the source."""


class ObjectFeatureSettings(Section):
    model: Location = "facebook/dinov2-small"
    """A DINO, DINOv2 or DINOv3 model in transformers' format: a hub id or a folder."""


class GrounderSettings(Section):
    model: Location = by_preset("google/owlvit-base-patch32")
    """The detector: OWL-ViT, OWLv2 or (MM) Grounding DINO, as a hub id or a folder; or a train-yolo-world run."""
    floor: Fraction | None = None
    """Less confident boxes are not stored. By default 0.05, or 0.15 for Grounding DINO with captions."""
    per_phrase: Count | None = None
    """The most boxes that are stored per phrase and image. By default 30, and for a class list 300 in all."""
    tiles: Annotated[int, Field(ge=1, le=4)] | None = None
    """For a class list: also see each image in this many tiles a side. By default, up to 3 if the objects are small."""


class BoxScorerSettings(Section):
    model: Location = by_preset("timm/ViT-B-16-SigLIP")
    """The image-text model, in open_clip's format: a hub id or a folder."""
    crops: bool = by_preset(False)
    """Encode each box as a crop of its own. Off, SigLIP pools it from the whole image's pass; others always crop."""


class BoxDecideSettings(Section):
    threshold: Fraction | None = by_preset(None)
    """The score that a box needs; 0 drops nothing. By default it suits the grounder, or a class list's examples."""
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    """With examples, instead of a threshold: the fraction of each class's boxes that must be right."""
    image_threshold: Fraction = by_preset(0.98)
    """The score that an image and its caption must exceed."""
    formulas: Literal["ranks", "paper", "confidence"] | None = by_preset(None)
    """How the scorer counts: by `ranks` among unrelated phrases, by the `paper`'s raw cosines, or not for boxes.
    By default `confidence` for Grounding DINO, and `ranks` for the others. Set, it grounds a class list as phrases."""
    relabel: bool = False
    """Give each box the phrase that the scorer likes best on it."""
    nms_iou: Fraction | None = None
    """Of two boxes of one phrase that overlap by more, the worse is dropped. By default 0.5; with examples 0.35."""
    relative: bool | None = by_preset(None)
    """Lower the score of a box that is small or trails its phrase's best, and drop nested boxes. On for OWL."""


NMS_IOU = 0.5
GROUNDING_DINO = "IDEA-Research/grounding-dino-base"


class GroundSettings(LabellingSettings):
    """Find boxes: for every object of a class list, or for the phrases of each image's caption."""

    presets: ClassVar[dict[str, Sections]] = {
        "gpu": {"grounder": {"model": GROUNDING_DINO}},
        "paper": {
            "grounder": {"model": GROUNDING_DINO},
            "scorer": {"model": "timm/vit_base_patch32_clip_224.openai", "crops": True},
            "decide": {"threshold": 0.3, "image_threshold": 0.3, "formulas": "paper", "relative": False},
        },
    }

    decide: BoxDecideSettings = BoxDecideSettings()
    """Which boxes and images are kept. Changing these loads no model."""
    phrases: PhraseSettings = PhraseSettings()
    """What is looked for."""
    examples: ExampleSettings = ExampleSettings()
    """Labelled images that show what the classes are."""
    grounder: GrounderSettings = GrounderSettings()
    """The open-vocabulary detector."""
    scorer: BoxScorerSettings = BoxScorerSettings()
    """The image-text model that checks the caption and each box."""
    features: ObjectFeatureSettings = ObjectFeatureSettings()
    """For a class list: the backbone by which boxes are compared."""


def has_class_list(settings: Sections) -> bool:
    """Whether a dataset with these settings in its lineage was labelled for one list of classes throughout."""
    return bool(settings["phrases"]["fixed"] or settings["phrases"]["file"] or settings.get("examples", {}).get("path"))
