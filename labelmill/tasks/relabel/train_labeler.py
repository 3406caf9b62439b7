"""Train the labeler from cached features, inside an actor. They stream through a temporary file, not memory."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from labelmill.models.relabel import heads
from labelmill.models.relabel.labeler import Labeler
from labelmill.models.shared.device import best_device
from labelmill.settings.relabel import RelabelSettings
from labelmill.storage import files
from labelmill.storage.cache import Row, read_rows
from labelmill.storage.plan import read_samples
from labelmill.tasks.pipeline.classes import Classes
from labelmill.tasks.relabel import rows

_PROBE_FOLDS, _PROBE_EPOCHS = 5, 20
_HELD_OUT_IMAGES, _ROWS_AT_ONCE = 20_000, 16_384
_RANK_OF_MEANINGFUL_NAMES = 0.7  # chance is 0.5

Shards = list[tuple[str, tuple[str, ...]]]  # a work shard's URL, and those of its results


class _Images(NamedTuple):
    """Row `starts[i]` of `features` is image i as a whole, and the rows up to `starts[i + 1]` are its masks."""

    features: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    support: np.ndarray  # per row: the teacher's probability for the original label
    teacher_right: np.ndarray
    scorer_ranks: np.ndarray

    def examples(self, chosen: np.ndarray) -> heads.FeatureRows:
        owners = np.searchsorted(self.starts, chosen, side="right") - 1
        return heads.FeatureRows(self.features, chosen, self.labels[owners], self.folds[owners])

    def by_fold(self) -> Iterator[tuple[np.ndarray, torch.Tensor, np.ndarray, int]]:
        """Every row, in batches that share one of the probe's folds: the rows, their features, labels and fold."""
        for start in range(0, len(self.features), _ROWS_AT_ONCE):
            _, some, labels, folds = self.examples(np.arange(start, min(len(self.features), start + _ROWS_AT_ONCE)))
            for fold in range(_PROBE_FOLDS):
                own = folds % _PROBE_FOLDS == fold
                yield some[own], torch.from_numpy(self.features[some[own], 0]), labels[own], fold


def train_labeler(
    shards: Shards, classes: Classes, settings: RelabelSettings, has_teacher: bool
) -> tuple[Labeler, dict[str, Any]]:
    """Fit the probe and the MLP. Returns the labeler, and its metadata with notes for the report."""
    labeler, notes = Labeler(), list[str]()
    planned = np.median([*Counter(sample.label for url, _ in shards for sample in read_samples(url)).values()])
    with tempfile.TemporaryFile() as spool:
        needs_features = not has_teacher or planned >= settings.labeler.min_images
        images = _gather(shards, classes, spool if needs_features else None)
        if images is None:
            return labeler, {"images": 0, "notes": notes, "scorer": False}
        count = len(classes.names)
        sizes = np.bincount(images.labels, minlength=count)
        whole = images.examples(images.starts[:-1])
        held_out = images.examples(images.starts[:-1][:_HELD_OUT_IMAGES])
        teacher_accuracy = images.teacher_right[:_HELD_OUT_IMAGES].mean()
        if not has_teacher:
            labeler.probe = _fitted(whole, held_out, _PROBE_FOLDS, 0, count, _PROBE_EPOCHS)
            teacher_accuracy = heads.calibrate(labeler.probe, held_out)
            for some, features, labels, fold in images.by_fold():
                images.support[some] = labeler.probe.held_out(features, fold)[range(len(some)), labels].exp().cpu()
        selected = images.examples(select_masks(images.support, images.starts, images.labels, settings.teacher.keep))
        if not has_teacher:
            _learn_prototypes(labeler, images, selected, count)

        teacher = "the teacher" if has_teacher else "the teacher, a linear probe,"
        median = np.median(sizes[sizes > 0]) if needs_features else planned
        if median < settings.labeler.min_images or not len(selected.rows):
            lack = f"the median class has {median:g} of the {settings.labeler.min_images} images needed"
            notes.append(f"Too little data to train a labeler: {lack}. So {teacher} labelled the masks.")
        else:
            options = settings.labeler
            labeler.mlp = _fitted(selected, held_out, options.folds, options.hidden, count, settings.train.epochs)
            accuracy = heads.calibrate(labeler.mlp, held_out)
            labeler.trust = 0.5 * min(1, accuracy / max(teacher_accuracy, 1e-9)) ** 4 if options.calibrate else 1
            labeler.statistics["known"] = torch.from_numpy(sizes >= options.min_images)
            notes.append(
                f"The labeler was trained on {len(selected.rows):,} masks. It finds the original label of "
                f"{accuracy:.0%} of {'held-out' if options.folds > 1 else 'its training'} images, and {teacher} of "
                f"{teacher_accuracy:.0%}; it has {labeler.trust:.0%} of their joint vote."
            )
    trusted = _names_mean_something(images, sizes)
    if not trusted:
        notes.append("The scorer was ignored: the class names do not describe their images. Plain names find more.")
    return labeler, {"images": len(images.labels), "notes": notes, "scorer": trusted}


def select_masks(support: np.ndarray, starts: np.ndarray, labels: np.ndarray, keep: float) -> np.ndarray:
    """The rows of the masks that the teacher supports, and of each class's best mask."""
    is_mask = np.ones(len(support), bool)
    is_mask[starts[:-1]] = False
    masks = np.flatnonzero(is_mask)
    best_first = masks[np.argsort(-support[masks], kind="stable")]
    _, firsts = np.unique(np.repeat(labels, np.diff(starts))[best_first], return_index=True)
    return np.union1d(masks[support[masks] > keep], best_first[firsts])


def _gather(shards: Shards, classes: Classes, spool: IO[bytes] | None) -> _Images | None:
    def read(shard: tuple[str, tuple[str, ...]]) -> list[tuple[int, Row]]:
        joined = read_rows(shard[1], ["features", "feature_shape", "teacher", "scorer_rank"])
        return [(classes.index_of(sample), joined[sample.id]) for sample in read_samples(shard[0])]

    facts, supports, shape = [], [], []
    for shard in files.prefetch_map(read, shards, threads=2):
        for label, row in (pair for pair in shard if not pair[1]["error"]):
            if spool:
                spool.write(row["features"])
            length, *shape = row["feature_shape"]
            taught = rows.unshortlist(row["teacher"], len(classes.names)) if "teacher" in row else None
            supports.append(np.zeros(length, np.float32) if taught is None else taught[:, label].exp().numpy())
            right = taught is not None and int(taught[0].argmax()) == label
            facts.append((length, label, rows.fold_of(row["id"]), right, row.get("scorer_rank", 1.0)))
    if not facts:
        return None
    lengths, labels, folds, teacher_right, ranks = map(np.array, zip(*facts))
    features: np.ndarray = np.empty(0)
    if spool:
        spool.flush()
        features = np.memmap(spool, np.float16, "r", shape=(int(lengths.sum()), *shape))
    starts = np.concatenate([[0], lengths.cumsum()])
    return _Images(features, starts, labels, folds, np.concatenate(supports), teacher_right, ranks)


def _fitted(
    examples: heads.FeatureRows, whole_images: heads.FeatureRows, folds: int, hidden: int, classes: int, epochs: int
) -> heads.Heads:
    model = heads.Heads(folds, examples.features.shape[2], hidden, classes)
    model.centre[:] = torch.from_numpy(whole_images.features[whole_images.rows, 0].mean(0, dtype=np.float32))
    heads.train(model.to(best_device()), examples, epochs)
    return model


def _learn_prototypes(labeler: Labeler, images: _Images, selected: heads.FeatureRows, classes: int) -> None:
    sums = torch.zeros(_PROBE_FOLDS, classes, images.features.shape[2])
    for start in range(0, len(selected.rows), _ROWS_AT_ONCE):
        chosen, labels, folds = (array[start : start + _ROWS_AT_ONCE] for array in selected[1:])
        unit = F.normalize(torch.from_numpy(images.features[chosen, 0]).float())
        sums.index_put_((torch.from_numpy(folds % _PROBE_FOLDS), torch.from_numpy(labels)), unit, accumulate=True)
    labeler.statistics["prototypes"] = F.normalize(sums.sum(0) - sums, dim=2)
    likeness = np.empty(len(images.features), np.float32)
    for some, features, labels, fold in images.by_fold():
        likeness[some] = labeler.likeness(features, fold)[range(len(some)), labels]
    best = np.maximum.reduceat(likeness, images.starts[:-1])
    sizes = np.bincount(images.labels, minlength=classes)
    usual = (np.bincount(images.labels, best, classes) + best.mean()) / (sizes + 1)
    labeler.statistics["likeness"] = torch.from_numpy(usual).float()


def _names_mean_something(images: _Images, sizes: np.ndarray) -> bool:
    """Whether the scorer finds classes by their names. For "class_7", its guesses would pass for evidence."""
    per_class = np.bincount(images.labels, images.scorer_ranks, len(sizes))[sizes > 0] / sizes[sizes > 0]
    return bool(per_class.mean() >= _RANK_OF_MEANINGFUL_NAMES)
