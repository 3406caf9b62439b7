"""Score a dataset's tags against COCO instances, or any classes in that format."""

import numpy as np

from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, figure_lines
from labelmill.tasks.metrics.names import read_instances, words_of
from labelmill.tasks.metrics.rankings import mean_ap, score_rankings
from labelmill.tasks.metrics.truth import image_finder, unmatched


def evaluate_tags(dataset: Dataset, request: EvaluationRequest) -> Evaluation:
    """Precision, recall and mAP. A tag counts as the class that its last words name."""
    (coco, name_of), (truth, threshold, _, ignore) = read_instances(request), request
    names = [name for name in dict.fromkeys(coco.categories.values()) if name not in ignore]
    columns = [names.index(name) if (name := name_of(words_of(tag))) in names else None for tag in dataset.classes]
    find, rows = image_finder(coco), []
    for row in dataset.annotations(["id", "labels", "dropped"]):
        if image := find(row["id"]):
            kept, ranked = np.zeros((2, len(names)))
            for tag in (*row["labels"], *row["dropped"]):
                if (column := columns[tag["index"]]) is not None:
                    kept[column] = max(kept[column], "reason" not in tag)
                    ranked[column] = max(ranked[column], tag["score"] if _is_ranked(dataset, tag) else 0)
            rows.append((kept, ranked, np.isin(names, [coco.category(one) or "" for one in image.annotations])))
    if not rows:
        raise unmatched(truth, dataset.folder)
    kept, ranked, truths = map(np.stack, zip(*rows))
    figures = score_rankings(kept, truths, 1) if threshold is None else score_rankings(ranked, truths, threshold)
    figures = {"images": len(rows), **figures, "mAP": mean_ap(ranked, truths)}
    return Evaluation(figures, figure_lines(figures))


def _is_ranked(dataset: Dataset, tag: Record) -> bool:
    """Whether a dropped tag counts in the mAP. The paper's rules remove a tag whatever its score."""
    by_score = dataset.index["lineage"]["settings"]["clean"]["formulas"] == "evidence"
    return by_score or tag.get("reason") in (None, UNDER_THRESHOLD)
