"""Turn the settings and the sources into the job of train-classifier."""

from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.classifier import ClassifierSettings
from labelmill.storage import files
from labelmill.storage.label_maps import maps_listing
from labelmill.storage.model_file import ModelMetadata, open_model
from labelmill.tasks.run import FlowRun
from labelmill.tasks.train.examples import count_names
from labelmill.tasks.train.job import TrainingData, TrainingJob, gather_data, make_job

KIND = "classifier"


def models(settings: ClassifierSettings) -> list[str]:
    """The model to download. A bare architecture has none."""
    name = settings.model.name
    return [name] if "/" in name or files.describe(files.absolute(name)) else []


def plan_classifier(run: FlowRun[ClassifierSettings]) -> tuple[TrainingJob, TrainingData]:
    data = gather_data(run)
    model, train = run.settings.model, run.settings.train
    if not count_names(data.training, "labels"):
        raise LabelmillError(f"{run.source} has no labels to train on.")
    maps = files.absolute(train.maps) if train.maps else None
    listing = maps and maps_listing(maps)
    if (train.targets == "maps") != bool(maps) or (maps and not listing):
        raise LabelmillError("train.targets=maps and train.maps, a folder of label maps, go together.")
    sources = (chunk.flatten().field("source").unique().to_pylist() for chunk in data.training["labels"].chunks)
    if train.targets == "original" and not any("original" in some for some in sources):
        raise LabelmillError(f"train.targets=original: {run.source} has no original labels.")
    init = open_model(model.init, KIND) if model.init else None
    with run.timed("Get the models"):
        weights = run.weights(model.name) if models(run.settings) and not init else None
    described: dict[str, Any] = {"architecture": model.name, "arguments": {}}
    if init:
        described, run.fitted["init"] = init.metadata["architecture"], {"id": init.metadata["id"], "source": model.init}
    elif weights:
        described = weights.timm_description()
    classes = list(dict.fromkeys(name for part in data.parts for name in part.classes))
    start = init.metadata["id"] if init else None
    metadata: ModelMetadata = {"kind": KIND, "classes": classes, "architecture": described, "init": start}
    if listing:
        metadata["maps"] = listing
    return make_job(run, data, metadata, {"init": init, "pretrained": weights, "maps": maps or ""}), data
