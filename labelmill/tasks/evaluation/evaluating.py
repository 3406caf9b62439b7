"""`labelmill evaluate`: a trained model, or a dataset, whose labels are scored in their engine's own way."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage.dataset import open_dataset
from labelmill.storage.saved import find_model
from labelmill.tasks.evaluation.boxes import box_lines, evaluate_boxes
from labelmill.tasks.evaluation.labels import evaluate_labels, figure_lines, label_lines
from labelmill.tasks.evaluation.tags import evaluate_tags

Path = str | os.PathLike[str]


class Evaluation(NamedTuple):
    figures: dict[str, Any]  # of a dataset, always with `precision` and `recall`
    lines: list[str]  # the same as text


def evaluate(
    dataset: Path,
    truth: Path,
    threshold: float | None = None,
    aliases: Path | None = None,
    ignore: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Measure a dataset's labels, or a trained model, against human ones. A model takes `predict`'s settings."""
    truth, aliases = os.fspath(truth), os.fspath(aliases) if aliases else None
    if model := find_model(os.fspath(dataset)):
        from labelmill.tasks.evaluation.runs import evaluate_run

        if threshold is not None:
            settings["decide"] = settings.get("decide", {}) | {"threshold": threshold}
        return Evaluation(figures := evaluate_run(model, truth, ignore, settings), figure_lines(figures))
    if settings:
        raise LabelmillError(f"Settings are for a trained model, and {dataset} is none.")
    opened = open_dataset(dataset)
    flow = opened.index["lineage"]["flow"]
    if flow == "tag-images":
        return Evaluation(figures := evaluate_tags(opened, truth, threshold, ignore, aliases), figure_lines(figures))
    if flow == "ground-captions":
        return Evaluation(figures := evaluate_boxes(opened, truth, threshold, ignore, aliases), box_lines(figures))
    figures = evaluate_labels(opened, truth, 0.5 if threshold is None else threshold, ignore)
    return Evaluation(figures, label_lines(figures))
