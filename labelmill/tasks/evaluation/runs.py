"""`labelmill evaluate` of a trained model: predict on a labelled set, and score that."""

import tempfile
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from labelmill.errors import LabelmillError
from labelmill.settings.predict import PredictSettings
from labelmill.storage import files
from labelmill.storage.examples import Example
from labelmill.storage.samples import Record
from labelmill.storage.saved import SavedModel
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.evaluation.detections import detection_settings, score_detections
from labelmill.tasks.evaluation.rankings import SCORED_FROM, label_matrices, score_classes, score_rankings
from labelmill.tasks.evaluation.sets import truth_examples
from labelmill.tasks.prediction.predicting import load_predictor, predict_each
from labelmill.tasks.prediction.predictor import Predictor
from labelmill.tasks.training.sources import Listed
from labelmill.tasks.yolo_world.planning import classes_to_find


def evaluate_run(model: SavedModel, truth: str, ignore: Sequence[str], sections: dict[str, Any]) -> dict[str, float]:
    read = PredictSettings.parse(sections).read
    with tempfile.TemporaryDirectory(prefix="labelmill-") as scratch:
        options = ReadOptions("label", **read.model_dump(), scratch=lambda: scratch)
        listed = truth_examples(files.absolute(truth), model.about["classes"], options)
        if unknown := set(ignore) - set(listed.part.classes):
            raise LabelmillError(f"--ignore: {truth} has no class {min(unknown)!r}.")
        score = {"yolo-world": _boxes, "ram": _tags, "classifier": _labels}[model.about["kind"]]
        return score(model, listed, ignore, sections)


def _boxes(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: dict[str, Any]) -> dict[str, float]:
    part = listed.part
    names = [name for name in classes_to_find(part, listed.table) if name not in ignore]
    prompts: list[str] = []
    for name in names:  # two classes cannot share one prompt
        prompts.append(next(text for text in (*part.synonyms.get(name, ()), name, f"{name} ") if text not in prompts))
    decide = detection_settings(part) | sections.get("decide", {})
    examples, records = _predict(load_predictor(model.url, prompts, **sections | {"decide": decide}), listed)
    unseen = [name for name in names if name not in model.about["classes"]]
    figures = score_detections(part, names, examples, records, unseen if unseen != names else (), each=True)
    if not figures:
        raise LabelmillError(f"{part.source} has no boxes to score a detector on.")
    return {"images": len(examples), **figures}


def _tags(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: dict[str, Any]) -> dict[str, float]:
    """The truth's classes are the prompts."""
    names = [name for name in listed.part.classes if name not in ignore]
    predictor: Any = load_predictor(model.url, names, **sections)
    thresholds = predictor.lift_thresholds()
    examples, records = _predict(predictor, listed)
    return {
        "images": len(examples),
        **score_rankings(*label_matrices(names, examples, records, listed.part.likely), thresholds),
    }


def _labels(model: SavedModel, listed: Listed, ignore: Sequence[str], sections: dict[str, Any]) -> dict[str, float]:
    import torch

    from labelmill.models.classifier import neighbour_entropy

    names = [name for name in model.about["classes"] if name not in ignore]
    if set(names).isdisjoint(listed.part.classes):
        raise LabelmillError(f"{listed.part.source} has none of the model's classes, such as {names[0]!r}.")
    predictor: Any = load_predictor(model.url, names, **sections | {"decide": {"threshold": SCORED_FROM}})
    features = predictor.collect_features()
    examples, records = _predict(predictor, listed)
    entropy = {"k-NN entropy": neighbour_entropy(torch.cat(features))} if len(examples) > 3 else {}
    return {"images": len(examples), **score_classes(names, examples, records, listed.part.likely), **entropy}


def _predict(predictor: Predictor, listed: Listed) -> tuple[list[Example], list[Record]]:
    """A score on fewer images than the truth has would pass for the whole, so those that are left out are counted."""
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
