"""Score a dataset's image labels against human ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.storage.dataset import Dataset
from labelmill.tasks.evaluation.truth import read_truth

GROUPS = ("equal", "superset", "subset", "other", "truth is empty")


def evaluate_labels(dataset: Dataset, truth_path: str, threshold: float, ignore: Iterable[str]) -> dict[str, Any]:
    truth = read_truth(truth_path, dataset.classes)
    if unknown := set(ignore) - set(dataset.classes):
        raise LabelmillError(f"--ignore: the dataset has no class {min(unknown)!r}.")
    scored = truth.classes - set(ignore)
    counts: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    positives: Counter[str] = Counter()
    rankings: dict[str, dict[str, list[tuple[float, bool]]]] = defaultdict(lambda: defaultdict(list))
    for row in dataset.annotations(["id", "labels"]):
        if (known := truth.of(row["id"])) is None:
            continue
        labels = [label for label in row["labels"] if label["name"] in scored]
        original = {label["name"] for label in labels if label["source"] == "original"}
        ours = {label["name"] for label in labels if label["score"] >= threshold}
        present = known.present & scored
        groups[_agreement(ours, present)] += 1
        if truth.empty_means_unknown and not known.present:
            continue
        wanted = (known.prominent & scored) | (original & present)
        added, missing = ours - original, wanted - original
        counts.update(images=1, added=len(added), right=len(added & present))
        counts.update(missing=len(missing), found=len(missing & added))
        positives.update(wanted)
        for label in labels:
            for ranking in ("ours", "original") if label["name"] in original else ("ours",):
                rankings[ranking][label["name"]].append((label["score"], label["name"] in wanted))
    if not groups:
        raise LabelmillError(
            f"{truth_path} knows none of the images of {dataset.folder}. They are matched by file name."
        )

    def mean_ap(ranking: str) -> float | None:
        each = [
            average_precision(rankings[ranking][name], total, counts["images"]) for name, total in positives.items()
        ]
        return ratio(sum(each), len(each))

    return {
        "images": groups.total(),
        "not_in_truth": len(dataset) - groups.total(),
        "threshold": threshold,
        "added": counts["added"],
        "missing": counts["missing"],
        "precision": ratio(counts["right"], counts["added"]),
        "recall": ratio(counts["found"], counts["missing"]),
        "mAP": mean_ap("ours"),
        "mAP_original": mean_ap("original"),
        "agreement": {group: groups[group] / groups.total() for group in GROUPS},
    }


def average_precision(scored: list[tuple[float, bool]], positives: int, images: int) -> float:
    """As scikit-learn defines it, where every image that is not in `scored` has a score of 0."""
    total, found, seen = 0.0, 0, 0
    for _, tied in groupby(sorted((pair for pair in scored if pair[0] > 0), reverse=True), key=lambda pair: pair[0]):
        hits = [hit for _, hit in tied]
        found, seen = found + sum(hits), seen + len(hits)
        total += sum(hits) * found / seen
    return (total + (positives - found) * positives / images) / positives


def _agreement(ours: set[str], truth: set[str]) -> str:
    if not truth:
        return "truth is empty"
    return "equal" if ours == truth else "superset" if ours > truth else "subset" if ours < truth else "other"


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def shown(figure: float | None) -> str:
    return "n/a" if figure is None else f"{figure:.3f}"


def label_lines(figures: dict[str, Any]) -> list[str]:
    return [
        f"Images scored: {figures['images']:,} ({figures['not_in_truth']:,} more are not in the truth)",
        f"Labels added at {figures['threshold']} or more: {figures['added']:,}",
        f"  precision  {shown(figures['precision'])}",
        f"  recall     {shown(figures['recall'])}  of {figures['missing']:,} labels that the original ones miss",
        f"mAP          {shown(figures['mAP'])}  (the original labels alone: {shown(figures['mAP_original'])})",
        "Our label set against the truth's:",
        *(f"  {group:<15}{share:6.1%}" for group, share in figures["agreement"].items()),
    ]


def figure_lines(figures: dict[str, float]) -> list[str]:
    width = max(map(len, figures))
    return [f"{name:<{width}}  {value:{',' if isinstance(value, int) else '.3f'}}" for name, value in figures.items()]
