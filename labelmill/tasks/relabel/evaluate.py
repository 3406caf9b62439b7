"""Score a dataset's image labels against human ones."""

from collections import Counter, defaultdict

from labelmill.errors import LabelmillError
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import GIVEN
from labelmill.tasks.metrics.figures import Evaluation, EvaluationRequest, Figures, average_precision, ratio, shown
from labelmill.tasks.metrics.intervals import interval_figures
from labelmill.tasks.metrics.truth import read_truth, unmatched

GROUPS = ("equal", "superset", "subset", "other", "truth is empty")


def evaluate_labels(dataset: Dataset, request: EvaluationRequest) -> Evaluation:
    truth_path, ignore = request.truth, request.ignore
    threshold = 0.5 if request.threshold is None else request.threshold
    truth = read_truth(truth_path, dataset.classes)
    if unknown := set(ignore) - set(dataset.classes):
        raise LabelmillError(f"--ignore: the dataset has no class {min(unknown)!r}.")
    scored = truth.classes - set(ignore)
    counts: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    positives: Counter[str] = Counter()
    rankings: dict[str, dict[str, list[tuple[float, bool]]]] = defaultdict(lambda: defaultdict(list))
    per_image = []
    for row in dataset.annotations(["id", "labels", "example"]):
        if (known := truth.of(row["id"])) is None or row.get("example"):
            continue
        labels = [label for label in row["labels"] if label["name"] in scored]
        original = {label["name"] for label in labels if label["source"] in GIVEN}
        ours = {label["name"] for label in labels if label["score"] >= threshold}
        present = known.present & scored
        groups[_agreement(ours, present)] += 1
        if truth.empty_means_unknown and not known.present:
            continue
        wanted = (known.prominent & scored) | (original & present)
        added, missing = ours - original, wanted - original
        own = {"right": added & present, "added": added, "found": missing & added, "missing": missing}
        counts.update({name: len(names) for name, names in own.items()}, images=1)
        per_image.append(list(map(len, own.values())))
        positives.update(wanted)
        for label in labels:
            for ranking in ("ours", "original") if label["name"] in original else ("ours",):
                rankings[ranking][label["name"]].append((label["score"], label["name"] in wanted))
    if not groups:
        raise unmatched(truth_path, dataset.folder)

    def mean_ap(ranking: str) -> float | None:
        each = [average_precision(rankings[ranking][name], positives[name], counts["images"]) for name in positives]
        return ratio(sum(each), len(each))

    figures = {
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
        **interval_figures(per_image),
    }
    return Evaluation(figures, _lines(figures))


def _agreement(ours: set[str], truth: set[str]) -> str:
    if not truth:
        return "truth is empty"
    return "equal" if ours == truth else "superset" if ours > truth else "subset" if ours < truth else "other"


def _lines(figures: Figures) -> list[str]:
    return [
        f"Images scored: {figures['images']:,} ({figures['not_in_truth']:,} more are not in the truth)",
        f"Labels added at {figures['threshold']} or more: {figures['added']:,}",
        f"  precision  {shown(figures['precision'])}",
        f"  recall     {shown(figures['recall'])}  of {figures['missing']:,} labels that the original ones miss",
        f"mAP          {shown(figures['mAP'])}  (the original labels alone: {shown(figures['mAP_original'])})",
        "Our label set against the truth's:",
        *(f"  {group:<15}{fraction:6.1%}" for group, fraction in figures["agreement"].items()),
    ]
