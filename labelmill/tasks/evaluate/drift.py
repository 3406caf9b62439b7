"""Whether a dataset's new images are labelled differently from those that have passed the gate."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from labelmill.settings.registry import has_boxes
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.plan import Plan, WorkShard, spread_over

_MOST_IMAGES = 20_000  # of the old, and of the new
_SHUFFLES, _CHANCE = 600, 0.005
_LABELS_PER_GROUP, _MOST_GROUPS = 5, 100


class Baseline(TypedDict):
    """The images that have passed."""

    shards: list[str]
    unplanned: int  # the rejects that are in no work shard, such as missing files


class Drift(NamedTuple):
    change: float  # beyond what two random samples of these sizes usually differ by
    significant: bool
    told: str


class Side(NamedTuple):
    """The old images, or the new."""

    labels: list[list[str]]  # of some that were kept
    kept: int
    rejected: int


def baseline_of(dataset: Dataset, plan: Plan) -> Baseline:
    unplanned = dataset.index["rejected"]["nsamples"] - (plan.count - len(dataset))
    return {"shards": [shard.name for shard in plan.shards], "unplanned": unplanned}


def old_and_new(dataset: Dataset, plan: Plan, baseline: Baseline) -> tuple[Side, Side]:
    """Both as they are labelled now, so that another threshold or model is no drift."""
    passed = set(baseline["shards"])
    is_old = {shard: not passed.isdisjoint((shard.name, *shard.earlier)) for shard in plan.shards}
    unplanned = baseline_of(dataset, plan)["unplanned"]
    old = _side(dataset, [shard for shard in plan.shards if is_old[shard]], min(unplanned, baseline["unplanned"]))
    return old, _side(
        dataset, [shard for shard in plan.shards if not is_old[shard]], max(0, unplanned - baseline["unplanned"])
    )


def _side(dataset: Dataset, shards: Sequence[WorkShard], unplanned: int) -> Side:
    index, planned = dataset.index, sum(shard.count for shard in shards)
    names = {shard.name for shard in shards}
    read = {shard.name for shard in spread_over(shards, max(1, _MOST_IMAGES * len(shards) // max(1, planned)))}
    column, labels, kept = "regions" if has_boxes(index["lineage"]) else "labels", [], 0
    for part in index["annotations"]:
        kept += sum(stop - start for name, start, stop in part["spans"] if name in names)
        if any(name in read for name, _, _ in part["spans"]):
            for shard, row in dataset.rows_by_shard(part, [column]):
                if shard in read:
                    labels.append([one["name"] for one in row[column] if one["score"] >= index["likely"]])
    return Side(labels, kept, planned - kept + unplanned)


def measure_drift(old: Side, new: Side) -> dict[str, Drift]:
    """By the setting that limits each kind."""
    drifts = {}
    if old.kept + old.rejected and new.kept + new.rejected:
        drifts["reject_drift"] = _of_rejects(old, new)
    if old.labels and new.labels:
        drifts |= _of_labels(old.labels, new.labels)
    return drifts


def _of_rejects(old: Side, new: Side) -> Drift:
    from scipy.stats import fisher_exact

    before, now = (side.rejected / (side.kept + side.rejected) for side in (old, new))
    chance = fisher_exact([[old.rejected, old.kept], [new.rejected, new.kept]]).pvalue
    return Drift(abs(now - before), bool(chance < _CHANCE), f"{now:.0%} are rejected, against {before:.0%}")


def _of_labels(old: list[list[str]], new: list[list[str]]) -> dict[str, Drift]:
    """Permutation tests: whole images are shuffled between the old and the new."""
    sides = [Counter(name for labels in side for name in labels) for side in (old, new)]
    # With too many classes for the labels that there are, any two samples would differ. So rarer ones share groups.
    count = int(np.clip(min(side.total() for side in sides) // _LABELS_PER_GROUP, 2, _MOST_GROUPS))
    groups = {name: place % count for place, (name, _) in enumerate((sides[0] + sides[1]).most_common())}
    table = np.array(
        [np.bincount([groups[name] for name in labels], minlength=count) for labels in (*new, *old)], np.float32
    )
    random, is_new = np.random.default_rng(0), (np.arange(len(table)) < len(new)).astype(np.float32)
    of_new = np.array([is_new @ table, *(random.permutation(is_new) @ table for _ in range(_SHUFFLES))])
    of_old = table.sum(0) - of_new

    def drift(distances: np.ndarray, told: str) -> Drift:
        seen, by_chance = distances[0], distances[1:]
        return Drift(float(max(0, seen - np.median(by_chance))), bool((by_chance >= seen).mean() < _CHANCE), told)

    def mix(counts: np.ndarray) -> np.ndarray:
        return counts / counts.sum(1, keepdims=True).clip(1)

    before, now = of_old.sum(1) / len(old), of_new.sum(1) / len(new)
    told = f"they have {now[0]:.2f} labels per image, against {before[0]:.2f}"
    drifts = {"label_drift": drift(abs(now - before) / np.maximum(before, now).clip(1e-9), told)}
    if all(sides):
        shares = {name: [side[name] / side.total() for side in sides] for name in groups}
        name, (was, share) = max(shares.items(), key=lambda item: abs(item[1][1] - item[1][0]))
        told = f"their classes differ, and {name!r} is {share:.0%} of their labels, against {was:.0%}"
        drifts["class_drift"] = drift(abs(mix(of_new) - mix(of_old)).sum(1) / 2, told)
    return drifts
