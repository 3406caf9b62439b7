from typing import Annotated, ClassVar, Literal

from pydantic import Field

from labelmill.settings.base import Count, Fraction, LabellingSettings, Location, Phrases, Section, Sections, by_preset
from labelmill.settings.ground import GROUNDING_DINO

Templates = Annotated[int, Field(ge=1, le=57)]


class VocabularySettings(Section):
    file: Location | None = None
    """Your own tags: a text file with one per line, such as RAM's list, JSON, or an edited `vocabulary.csv`."""
    fixed: Phrases | None = None
    """The same, as a list or as text with commas."""
    include: Phrases = []
    """Tags to add, however rare they are in the captions."""
    everyday: bool = True
    """Add about 200 everyday objects to a vocabulary that is made from captions."""
    size: Count = 4585
    """The most tags that are taken from captions."""
    min_images: Count | None = None
    """How many images' captions must name a tag. By default 2, or 1 in a set of under 200 images."""
    parser: Location = "en_core_web_sm"
    """The English spaCy pipeline that parses captions: an installed package or a folder."""


class GenerateSettings(Section):
    enabled: bool = True
    """Off, no tag is added to those of the captions."""
    baseline: Location | None = None
    """A train-ram run or imported RAM weights, which add tags and perhaps a caption. Without one, the scorer tags."""


class CleanSettings(Section):
    enabled: bool = True
    """Off, nothing is checked or removed, and a run takes one pass of the scorer per image."""
    grounder: Location = by_preset("google/owlvit-base-patch32")
    """The detector that finds each object's regions: any that ground-captions takes."""
    formulas: Literal["evidence", "paper"] = by_preset("evidence")
    """Weigh all `evidence` into one score, or remove by the `paper`'s rules, which crop each region."""


class TagScorerSettings(Section):
    model: Location = "timm/ViT-B-16-SigLIP"
    """The image-text model, in open_clip's format. Scores are calibrated for the default."""


class TagDecideSettings(Section):
    threshold: Fraction = by_preset(0.7)
    """The score that a tag needs. At 0, every candidate is kept, and cleaning removes nothing."""


class TagSettings(LabellingSettings):
    """Tag images: parse their captions, add what those miss, and remove what is not there."""

    presets: ClassVar[dict[str, Sections]] = {
        "paper": {"clean": {"grounder": GROUNDING_DINO, "formulas": "paper"}, "decide": {"threshold": 0.5}}
    }

    decide: TagDecideSettings = TagDecideSettings()
    """Which tags are kept. Changing this loads no model."""
    vocabulary: VocabularySettings = VocabularySettings()
    """The tags that there are."""
    generate: GenerateSettings = GenerateSettings()
    """How tags are added."""
    clean: CleanSettings = CleanSettings()
    """How wrong tags are removed."""
    scorer: TagScorerSettings = TagScorerSettings()
    """The image-text model that tags zero-shot, and that embeds regions."""
