"""Turn the settings and the sources into the job of train-yolo-world. Every model is fetched and checked here."""

from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import Weights, named_weights
from labelmill.settings.yolo_world import YoloWorldSettings
from labelmill.storage.model_file import ModelMetadata, open_model
from labelmill.storage.sources.examples import SourceInfo
from labelmill.tasks.run import FlowRun
from labelmill.tasks.train.examples import count_names
from labelmill.tasks.train.job import RecipeInputs, TrainingData, TrainingJob, gather_data, make_job

KIND = "yolo-world"
_COMMONEST_PHRASES = 80


def models(settings: YoloWorldSettings) -> list[str]:
    return list(filter(None, [settings.text.model, settings.model.backbone]))


def plan_detector(run: FlowRun[YoloWorldSettings]) -> tuple[TrainingJob, TrainingData]:
    data = gather_data(run, run.settings.data.exact)
    settings = run.settings
    tables = (data.training.filter(pc.field("part") == number) for number in range(len(data.parts)))
    counts = [count_names(table, "regions") for table in tables]
    scored = classes_to_find(data.validation_part, data.validation)
    if unknown := set(settings.data.unseen).difference(scored, *counts):
        raise LabelmillError(f"data.unseen: no source has the class {min(unknown)!r}.")
    for part, count in zip(data.parts, counts):
        for name in settings.data.unseen:
            del count[name]
        if not count and not run.settings.limit:
            raise LabelmillError(f"{part.source} has no boxes to train on. ground-captions makes boxes of captions.")
    if not count_names(data.validation, "regions"):
        raise LabelmillError(f"The validation images of {data.validation_part.source} have no boxes. Set data.val.")
    if settings.model.masks and not has_masks(data.training):
        raise LabelmillError("model.masks is on, and no source has masks.")
    if settings.train.only == "masks" and not (settings.model.masks and settings.model.init):
        raise LabelmillError("train.only=masks needs model.masks=true, and a trained detector in model.init.")

    init = open_model(settings.model.init, KIND) if settings.model.init else None
    with run.timed("Get the models"):
        metadata, backbone = _continued(run, init.metadata) if init else _fresh(run)
    metadata["architecture"] |= {"masks": settings.model.masks}
    metadata["architecture"]["fusion"] &= settings.model.fusion
    boxes_known = init is not None or any(part.exact and count for part, count in zip(data.parts, counts))
    if not boxes_known:
        run.note("There are no exact boxes and no trained weights, so the box branch learns from the pseudo-boxes.")
    prompts = {
        name: part.synonyms.get(name, [name])[0]
        for part, count in zip(data.parts, counts)
        for name in ([one for one, _ in count.most_common(_COMMONEST_PHRASES)] if part.phrases else part.classes)
        if name in count
    }
    metadata |= {"kind": KIND, "classes": list(prompts), "prompts": list(prompts.values()), "blank": True}
    lambdas = [float(part.exact or not boxes_known) for part in data.parts]
    inputs = RecipeInputs(init=init, pretrained=backbone, counts=counts, lambdas=lambdas, scored=scored)
    return make_job(run, data, metadata, inputs), data


def classes_to_find(part: SourceInfo, table: pa.Table) -> list[str]:
    """The classes that a source is scored on: all of its own, or its commonest phrases."""
    common = count_names(table, "regions").most_common(_COMMONEST_PHRASES)
    return [name for name, _ in common] if part.phrases else part.classes


def has_masks(table: pa.Table) -> bool:
    masks = (chunk.flatten().field("mask") for chunk in table["regions"].chunks)
    return any(some.null_count < len(some) for some in masks)


def _continued(run: FlowRun[YoloWorldSettings], before: ModelMetadata) -> tuple[ModelMetadata, None]:
    text, model = named_weights(before["text_encoder"]), run.settings.model
    run.models[text.name] = text
    run.fitted["init"] = {"id": before["id"], "source": model.init}
    return {"architecture": dict(before["architecture"]), "text_encoder": asdict(text), "init": before["id"]}, None


def _fresh(run: FlowRun[YoloWorldSettings]) -> tuple[ModelMetadata, Weights | None]:
    model, text = run.settings.model, run.weights(run.settings.text.model).as_scorer()
    backbone = run.weights(model.backbone) if model.backbone else None
    architecture: dict = {"size": model.size, "version": model.version, "text_width": text.text_width()}
    architecture |= {"fusion": True, "backbone": backbone and backbone.timm_description()}
    return {"architecture": architecture, "text_encoder": asdict(text)}, backbone
