from typing import ClassVar, Literal

from labelmill.settings.base import Count, Fraction, LabellingSettings, Location, Phrases, Section, Sections, by_preset


class PhraseSettings(Section):
    fixed: Phrases | None = None
    """Look for these phrases in every image, instead of a caption's: a list, or text with commas."""
    file: Location | None = None
    """The same, from a file: one phrase per line, a JSON list, or a table with the column `name`."""
    every_caption: bool = False
    """Look for the phrases of all of an image's captions, and not of the first alone."""
    from_labels: bool = False
    """Look for each image's existing labels or tags, instead of its caption's phrases."""
    parser: Location = "en_core_web_sm"
    """The English spaCy pipeline that parses captions: an installed package or a folder."""


class GrounderSettings(Section):
    model: Location = by_preset("google/owlvit-base-patch32")
    """The detector: OWL-ViT, OWLv2 or (MM) Grounding DINO, as a hub id or a folder; or a train-yolo-world run."""
    floor: Fraction | None = None
    """Less confident boxes are neither scored nor stored. By default 0.05, or 0.15 for Grounding DINO."""
    per_phrase: Count = 30
    """The most boxes that are stored per phrase and image."""


class BoxScorerSettings(Section):
    model: Location = by_preset("timm/ViT-B-16-SigLIP")
    """The image-text model, in open_clip's format: a hub id or a folder."""
    crops: bool = by_preset(False)
    """Encode each box as a crop of its own. Off, SigLIP pools it from the whole image's pass; others always crop."""


class BoxDecideSettings(Section):
    threshold: Fraction | None = by_preset(None)
    """The score that a box needs. By default 0.39 for OWL, 0.35 for Grounding DINO, 0.5 for a run. 0 drops nothing."""
    image_threshold: Fraction = by_preset(0.98)
    """The score that an image and its caption must exceed."""
    formulas: Literal["ranks", "paper", "confidence"] | None = by_preset(None)
    """How the scorer counts: by `ranks` among unrelated phrases, by the `paper`'s raw cosines, or not for boxes.
    By default `confidence` for Grounding DINO, and `ranks` for the others."""
    relabel: bool = False
    """Give each box the phrase that the scorer likes best on it."""
    nms_iou: Fraction = 0.5
    """Of two boxes of one phrase that overlap by more than this, the lower-scoring is dropped."""
    relative: bool | None = by_preset(None)
    """Lower the score of a box that is small or trails its phrase's best, and drop nested boxes. On for OWL."""


GROUNDING_DINO = "IDEA-Research/grounding-dino-base"


class GroundSettings(LabellingSettings):
    """Turn images with captions into boxes, each tied to a phrase."""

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
    grounder: GrounderSettings = GrounderSettings()
    """The open-vocabulary detector."""
    scorer: BoxScorerSettings = BoxScorerSettings()
    """The image-text model that checks the caption and each box."""


def has_class_list(settings: Sections) -> bool:
    """Whether a dataset with these settings in its lineage was labelled for one list of classes throughout."""
    return bool(settings["phrases"]["fixed"] or settings["phrases"]["file"] or settings.get("examples", {}).get("path"))
