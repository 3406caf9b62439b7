"""`labelmill evaluate` of a trained model: predict on a labelled set, and score that."""

import tempfile
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from labelmill.errors import LabelmillError
from labelmill.settings.base import Sections
from labelmill.settings.predict import PredictSettings
from labelmill.storage import files
from labelmill.storage.dataset.records import Record
from labelmill.storage.model_file import SavedModel
from labelmill.storage.sources.examples import Example
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.evaluate.sets import truth_examples
from labelmill.tasks.metrics.detections import detection_settings, score_detections
from labelmill.tasks.metrics.rankings import SCORED_FROM, label_matrices, score_classes, score_rankings
from labelmill.tasks.predict.command import load_predictor, predict_each
from labelmill.tasks.predict.predictor import Predictor
from labelmill.tasks.train.examples import Listed
from labelmill.tasks.train.yolo_world.setup import classes_to_find


def evaluate_run(model: SavedModel, truth: str, ignore: Sequence[str], sections: Sections) -> dict[str, float]:
    read = PredictSettings.parse(sections).read
    with tempfile.TemporaryDirectory(prefix="labelmill-") as scratch:
        options = ReadOptions("label", **read.model_dump(), scratch=lambda: scratch)
        listed = truth_examples(files.absolute(truth), model.metadata["classes"], options)
        if unknown := set(ignore) - set(listed.part.classes):
            raise LabelmillError(f"--ignore: {truth} has no class {min(unknown)!r}.")
        score = {"yolo-world": _boxes, "ram": _tags, "classifier": _labels}[model.metadata["kind"]]
        return score(model, listed, ignore, sections)


def _boxes(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: Sections) -> dict[str, float]:
    part = listed.part
    names = [name for name in classes_to_find(part, listed.table) if name not in ignore]
    prompts: list[str] = []
    for name in names:  # two classes cannot share one prompt
        prompts.append(next(text for text in (*part.synonyms.get(name, ()), name, f"{name} ") if text not in prompts))
    decide = detection_settings(part) | sections.get("decide", {})
    examples, records = _predict(load_predictor(model.url, prompts, **sections | {"decide": decide}), listed)
    unseen = [name for name in names if name not in model.metadata["classes"]]
    figures = score_detections(part, names, examples, records, unseen if unseen != names else (), each=True)
    if not figures:
        raise LabelmillError(f"{part.source} has no boxes to score a detector on.")
    return {"images": len(examples), **figures}


def _tags(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: Sections) -> dict[str, float]:
    """A tagger's figures, with the truth's classes as prompts."""
    names = [name for name in listed.part.classes if name not in ignore]
    predictor: Any = load_predictor(model.url, names, **sections)
    thresholds = predictor.lift_thresholds()
    examples, records = _predict(predictor, listed)
    matrices = label_matrices(names, examples, records, listed.part.label_threshold)
    return {"images": len(examples), **score_rankings(*matrices, thresholds)}


def _labels(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: Sections) -> dict[str, float]:
    import torch

    from labelmill.models.classifier.network import neighbour_entropy

    names = [name for name in model.metadata["classes"] if name not in ignore]
    if set(names).isdisjoint(listed.part.classes):
        raise LabelmillError(f"{listed.part.source} has none of the model's classes, such as {names[0]!r}.")
    predictor: Any = load_predictor(model.url, names, **sections | {"decide": {"threshold": SCORED_FROM}})
    features = predictor.collect_features()
    examples, records = _predict(predictor, listed)
    entropy = {"k-NN entropy": neighbour_entropy(torch.cat(features))} if len(examples) > 3 else {}
    return {"images": len(examples), **score_classes(names, examples, records, listed.part.label_threshold), **entropy}


def _predict(predictor: Predictor, listed: Listed) -> tuple[list[Example], list[Record]]:
    """Predict on every image. Unreadable ones are counted aloud, or the score would pass for the whole set's."""
    rows = (row for batch in listed.table.to_batches(256) for row in batch.to_pylist())
    pairs = list(tqdm(predict_each(predictor, rows), "Predict", len(listed.table), unit=" images", disable=None))
    failures = [*listed.rejects, *((record["id"], record["error"]) for _, record in pairs if "error" in record)]
    pairs = [pair for pair in pairs if "error" not in pair[1]]
    if failures:
        name, reason = failures[0]
        message = f'{len(failures):,} images of {listed.part.source} cannot be used, such as {name}: "{reason}".'
        if len(failures) > len(pairs):
            raise LabelmillError(f"{message} If they are elsewhere, set read.images.")
        files.log.warning("%s They are left out.", message)
    return [example for example, _ in pairs], [record for _, record in pairs]
