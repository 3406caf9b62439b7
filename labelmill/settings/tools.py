from typing import Annotated, Literal, get_args

from pydantic import Field

from labelmill.settings.base import Count, Fraction, Section, Settings
from labelmill.settings.relabel import FeatureSettings

Format = Literal["coco", "goldg", "odvg", "yolo", "csv", "ram", "imagenet-tsv", "label-maps", "onnx"]
FORMATS = get_args(Format)


class SearchSettings(Section):
    features: list[Literal["keys", "values", "tokens"]] = ["keys", "values", "tokens"]
    """The features to try."""
    taus: list[Annotated[Fraction, Field(lt=1)]] = [0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
    """The thresholds to try with each."""
    n: Count = 3
    """How many cuts are made."""
    pooled: Count = 2
    """How many settings are chosen. Each is the one that finds most of what those before it miss."""
    images: Count = 200
    """The most images that are used."""


class TuneSettings(Settings):
    features: FeatureSettings = FeatureSettings()
    search: SearchSettings = SearchSettings()
