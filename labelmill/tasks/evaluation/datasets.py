"""`labelmill evaluate` of a dataset: each engine's labels are scored in their own way."""

from collections.abc import Sequence
from typing import Any

from labelmill.storage.dataset import Dataset
from labelmill.tasks.evaluation.boxes import box_lines, evaluate_boxes
from labelmill.tasks.evaluation.labels import evaluate_labels, figure_lines, label_lines


def evaluate_dataset(
    dataset: Dataset, truth: str, threshold: float | None, ignore: Sequence[str], aliases: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The figures, among which are always `precision` and `recall`; and the same as lines of text."""
    flow = dataset.index["lineage"]["flow"]
    if flow == "tag-images":
        from labelmill.tasks.evaluation.tags import evaluate_tags

        return (figures := evaluate_tags(dataset, truth, threshold, ignore, aliases)), figure_lines(figures)
    if flow == "ground-captions":
        return (figures := evaluate_boxes(dataset, truth, threshold, ignore, aliases)), box_lines(figures)
    return (figures := evaluate_labels(dataset, truth, 0.5 if threshold is None else threshold, ignore)), label_lines(
        figures
    )
