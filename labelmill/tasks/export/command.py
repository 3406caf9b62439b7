"""`labelmill export`: a dataset in another format, or a detector as ONNX."""

import os
from collections.abc import Sequence
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.predict import PredictSettings
from labelmill.settings.registry import follows_captions
from labelmill.settings.tools import FORMATS
from labelmill.storage import files
from labelmill.storage.dataset.reader import open_dataset
from labelmill.storage.exports.formats import export_dataset
from labelmill.storage.files import AnyPath


def export(dataset: AnyPath, format: str, output: AnyPath, prompts: Sequence[str] = (), **settings: Any) -> str:
    """Export a dataset or a detector, and say what was written. `prompts` and `settings` are for onnx."""
    target = files.absolute(output)
    if format not in FORMATS:
        raise LabelmillError(f"There is no format {format!r}. The formats: {', '.join(FORMATS)}.")
    if format == "onnx":
        side = PredictSettings.parse(settings).run.resolution
        from labelmill.tasks.export.onnx_export import export_onnx

        return f"Exported to {export_onnx(os.fspath(dataset), target, prompts, side)}"
    if settings or prompts:
        raise LabelmillError(f"Settings and prompts are for a trained model, and {dataset} is none.")
    opened = open_dataset(dataset)
    if format == "label-maps":
        from labelmill.tasks.relabel.tools.export_maps import export_label_maps

        export_label_maps(opened, target)
        return f"Exported {len(opened):,} label maps to {target}"
    every_class = not follows_captions(opened.index["lineage"])
    return f"Exported {export_dataset(opened, format, target, every_class)} to {target}"
