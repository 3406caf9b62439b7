"""Score a dataset's tags against COCO instances, or any classes in that format."""

import numpy as np

from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import UNDER_THRESHOLD, Record
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, figure_lines
from labelmill.tasks.metrics.intervals import interval_figures
from labelmill.tasks.metrics.names import read_instances, words_of
from labelmill.tasks.metrics.rankings import mean_ap, score_rankings
from labelmill.tasks.metrics.truth import image_finder, unmatched


def evaluate_tags(dataset: Dataset, request: EvaluationRequest) -> Evaluation:
    """Precision, recall and mAP. A tag counts as the class that its last words name."""
    (coco, name_of), (truth, threshold, _, ignore) = read_instances(request), request
    names = [name for name in dict.fromkeys(coco.categories.values()) if name not in ignore]
    columns = [names.index(name) if (name := name_of(words_of(tag))) in names else None for tag in dataset.classes]
    find, rows = image_finder(coco), []
    for row in dataset.annotations(["id", "labels", "dropped", "example"]):
        if (image := find(row["id"])) and not row.get("example"):
            kept, ranked = np.zeros((2, len(names)))
            for tag in (*row["labels"], *row["dropped"]):
                if (column := columns[tag["index"]]) is not None:
                    kept[column] = max(kept[column], "reason" not in tag)
                    ranked[column] = max(ranked[column], tag["score"] if _is_ranked(dataset, tag) else 0)
            rows.append((kept, ranked, np.isin(names, [coco.category(one) or "" for one in image.annotations])))
    if not rows:
        raise unmatched(truth, dataset.folder)
    kept, ranked, truths = map(np.stack, zip(*rows))
    found = kept > 0 if threshold is None else (ranked >= threshold) & (ranked > 0)
    figures = {"images": len(rows), **score_rankings(found, truths, 1), "mAP": mean_ap(ranked, truths)}
    per_image = np.stack([found & truths, found, found & truths, truths], 1).sum(2)
    return Evaluation(figures | interval_figures(per_image), figure_lines(figures))


def _is_ranked(dataset: Dataset, tag: Record) -> bool:
    """Whether a dropped tag counts in the mAP. The paper's rules remove a tag whatever its score."""
    by_score = dataset.index["lineage"]["settings"]["clean"]["formulas"] == "evidence"
    return by_score or tag.get("reason") in (None, UNDER_THRESHOLD)
