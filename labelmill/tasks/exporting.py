"""`labelmill export`: a dataset in another format, or a detector as ONNX."""

import os
from collections.abc import Sequence
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.predict import PredictSettings
from labelmill.settings.tools import FORMATS
from labelmill.storage import exports, files
from labelmill.storage.dataset import open_dataset


def export(
    dataset: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    prompts: Sequence[str] = (),
    **settings: Any,
) -> str:
    """Returns what was written, in words. `prompts` and `predict`'s settings are for onnx."""
    target = files.absolute(output)
    if format not in FORMATS:
        raise LabelmillError(f"There is no format {format!r}. The formats: {', '.join(FORMATS)}.")
    if format == "onnx":
        side = PredictSettings.parse(settings).run.resolution
        from labelmill.tasks.prediction.exchange import export_onnx

        return f"Exported to {export_onnx(os.fspath(dataset), target, prompts, side)}"
    if settings or prompts:
        raise LabelmillError(f"Settings and prompts are for a trained model, and {dataset} is none.")
    opened = open_dataset(dataset)
    if format == "label-maps":
        from labelmill.tasks.labeler.maps import export_label_maps

        export_label_maps(opened, target)
        return f"Exported {len(opened):,} label maps to {target}"
    return f"Exported {exports.export(opened, format, target)} to {target}"
