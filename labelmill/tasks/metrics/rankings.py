"""Score a model's image labels or tags against true ones, as matrices of images by classes."""

from typing import Any

import numpy as np

from labelmill.storage.dataset.records import Record
from labelmill.storage.sources.examples import Example
from labelmill.tasks.metrics.figures import average_precision

SCORED_FROM = 1e-3  # weaker labels of a classifier count as 0


def label_matrices(
    names: list[str], examples: list[Example], records: list[Record], label_threshold: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Scores, which are 0 where a record has no such label, and truths: [N, C] each."""
    columns = {name: column for column, name in enumerate(names)}
    scores, truths = np.zeros((len(records), len(names)), np.float32), np.zeros((len(records), len(names)), bool)
    for row, (example, record) in enumerate(zip(examples, records)):
        for label in (one for one in record["labels"] if one["name"] in columns):
            scores[row, columns[label["name"]]] = label["score"]
        present = (one["name"] for one in example["labels"] if one["score"] >= label_threshold)
        truths[row, [columns[name] for name in present if name in columns]] = True
    return scores, truths


def mean_ap(scores: np.ndarray, truths: np.ndarray) -> float:
    """Mean average precision, over the classes that some image has."""
    each = []
    for column, truth in zip(scores.T, truths.T):
        if truth.any():
            scored = np.flatnonzero(column)
            ranking = [*zip(column[scored].tolist(), truth[scored].tolist())]
            each.append(average_precision(ranking, int(truth.sum()), len(truth)))
    return float(np.mean(each)) if each else 0.0


def score_rankings(scores: np.ndarray, truths: np.ndarray, thresholds: Any) -> dict[str, float]:
    """mAP, and precision and recall over all pairs of an image and a class."""
    found = (scores >= thresholds) & (scores > 0)
    right = int((found & truths).sum())
    precision = right / max(1, int(found.sum()))
    return {"mAP": mean_ap(scores, truths), "precision": precision, "recall": right / max(1, int(truths.sum()))}


def score_classes(
    names: list[str], examples: list[Example], records: list[Record], label_threshold: float = 0.5
) -> dict[str, float]:
    """A classifier's figures. As with ReaL, an image that has none of the classes counts in none but top-1."""
    scores, truths = label_matrices(names, examples, records, label_threshold)
    tops, counts = scores.argmax(1), truths.sum(1)
    answered, known = scores.max(1) > 0, counts > 0
    figures = {"mAP": mean_ap(scores[known], truths[known])}
    originals = [[one["name"] for one in example["labels"] if one["source"] == "original"] for example in examples]
    if all(len(some) == 1 for some in originals):
        listed = set(names)
        hits = [some[0] == names[top] and has for some, top, has in zip(originals, tops, answered) if some[0] in listed]
        figures |= {"top-1": float(np.mean(hits))} if hits else {}
    figures["ReaL top-1"] = float((truths[range(len(tops)), tops] & answered).sum() / max(1, known.sum()))
    for count, title in enumerate(("1 label", "2 labels", "3 labels", "4 or more labels"), 1):
        if (alike := counts.clip(max=4) == count).any():
            figures[f"mAP with {title}"] = mean_ap(scores[alike], truths[alike])
    return figures
