from typing import Literal

from labelmill.settings.base import Count, Fraction, Precision, ReadSettings, Section, Settings


class PredictDecideSettings(Section):
    threshold: Fraction | None = None
    """The score that a box or label needs. By default 0.1, or a tagger's own threshold for each tag."""
    nms_iou: Fraction = 0.7
    """Of two boxes of one prompt that overlap by more than this, the lower-scoring is dropped."""
    max_boxes: Count = 300
    """The most boxes per image."""
    caption: bool = False
    """Also write a caption, if the run is a tagger with a caption branch."""


class PredictRunSettings(Section):
    precision: Precision = "auto"
    """`auto` is bfloat16 where the hardware has it, else float32; and int8 in a tagger's scorer on some CPUs."""
    batch_size: Count | None = None
    """Images per pass: 32 on a GPU and 4 on a CPU by default."""
    resolution: Count | None = None
    """The longer side that a detector scales images to. By default the one that it was trained at."""
    backend: Literal["torch", "onnx"] = "torch"
    """`onnx` exports a detector, which takes some seconds, and runs it in ONNX Runtime on the CPU."""


class PredictSettings(Settings):
    """Use a trained model."""

    decide: PredictDecideSettings = PredictDecideSettings()
    run: PredictRunSettings = PredictRunSettings()
    read: ReadSettings = ReadSettings()
