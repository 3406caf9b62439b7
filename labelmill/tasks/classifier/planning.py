"""Turn the settings and the sources into the job of train-classifier."""

from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.classifier import ClassifierSettings
from labelmill.storage import files
from labelmill.storage.saved import open_model
from labelmill.tasks.relabel.witnesses import maps_listing
from labelmill.tasks.run import FlowRun
from labelmill.tasks.training.planning import Data, Job, gather, make_job
from labelmill.tasks.training.sources import count_names

KIND = "classifier"


def models(settings: ClassifierSettings) -> list[str]:
    """A bare architecture has no weights to get."""
    name = settings.model.name
    return [name] if "/" in name or files.describe(files.absolute(name)) else []


def plan_classifier(run: FlowRun[ClassifierSettings]) -> tuple[Job, Data]:
    data = gather(run)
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
        described, run.fitted["init"] = init.about["architecture"], {"id": init.about["id"], "source": model.init}
    elif weights:
        described = weights.timm_description()
    classes = list(dict.fromkeys(name for part in data.parts for name in part.classes))
    about = {"kind": KIND, "classes": classes, "architecture": described, "init": init and init.about["id"]}
    about |= {"maps": listing} if listing else {}
    return make_job(run, data, "labelmill.tasks.classifier.course", about, init=init, weights=weights, maps=maps), data
