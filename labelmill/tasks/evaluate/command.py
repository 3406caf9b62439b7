"""`labelmill evaluate`: a trained model, or a dataset, whose labels are scored in their engine's own way."""

import os
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.registry import find_engine
from labelmill.storage.dataset.reader import open_dataset
from labelmill.storage.files import AnyPath
from labelmill.storage.model_file import find_model
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, figure_lines


def evaluate(
    dataset: AnyPath,
    truth: AnyPath,
    threshold: float | None = None,
    aliases: AnyPath | None = None,
    ignore: Sequence[str] = (),
    **settings: Any,
) -> Evaluation:
    """Measure a dataset's labels, or a trained model, against human ones. A model takes `predict`'s settings."""
    truth, aliases = os.fspath(truth), os.fspath(aliases) if aliases else None
    if model := find_model(os.fspath(dataset)):
        from labelmill.tasks.evaluate.runs import evaluate_run

        if threshold is not None:
            settings["decide"] = settings.get("decide", {}) | {"threshold": threshold}
        return Evaluation(figures := evaluate_run(model, truth, ignore, settings), figure_lines(figures))
    if settings:
        raise LabelmillError(f"Settings are for a trained model, and {dataset} is none.")
    opened = open_dataset(dataset)
    evaluator = resolve_name(find_engine(opened.index["lineage"]["flow"]).evaluator)
    return evaluator(opened, EvaluationRequest(truth, threshold, aliases, ignore))
