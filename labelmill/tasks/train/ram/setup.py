"""Turn the settings and the sources into the job of train-ram. Every model is fetched and checked here."""

from dataclasses import asdict

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import Weights, named_weights
from labelmill.models.shared.word_lists import phrase_bank
from labelmill.settings.bootstrap import BootstrapSettings
from labelmill.settings.ram import RamSettings
from labelmill.storage import files
from labelmill.storage.model_file import ModelMetadata, open_model
from labelmill.tasks.run import FlowRun
from labelmill.tasks.train.examples import count_names
from labelmill.tasks.train.job import TrainingData, TrainingJob, gather_data, make_job

KIND = "ram"


def models(settings: RamSettings | BootstrapSettings) -> list[str]:
    model = settings.model
    return list(filter(None, [model.scorer, model.encoder, model.tokenizer if model.caption_layers else None]))


def plan_tagger(run: FlowRun[RamSettings]) -> tuple[TrainingJob, TrainingData]:
    data = gather_data(run)
    model, counts = run.settings.model, count_names(data.training, "labels")
    if not counts:
        raise LabelmillError(f"{run.source} has no tags to train on. tag-images makes tags of captions.")
    init = open_model(model.init, KIND) if model.init else None
    with run.timed("Get the models"):
        metadata, encoder = _continued(run, init.metadata) if init else _fresh(run)
    # A tag that no image has would only learn never to fire, whatever is in the picture.
    trained = [name for name in dict.fromkeys(name for part in data.parts for name in part.classes) if counts[name]]
    known = [*(init.metadata["classes"] if init else ()), *(name for part in data.parts for name in part.classes)]
    metadata |= {"kind": KIND, "classes": list(dict.fromkeys(known))}
    if metadata["architecture"]["encoder"] is None:  # it starts from the zero-shot scores
        metadata["phrase_bank"] = files.fingerprint(phrase_bank())
    metadata["architecture"]["side"] = model.resolution
    return make_job(run, data, metadata, {"init": init, "pretrained": encoder, "trained": trained}), data


def _continued(run: FlowRun[RamSettings], before: ModelMetadata) -> tuple[ModelMetadata, None]:
    scorer = named_weights(before["scorer"])
    run.models[scorer.name] = scorer
    run.fitted["init"] = {"id": before["id"], "source": run.settings.model.init}
    kept = ModelMetadata(templates=before["templates"], tokenizer=before["tokenizer"], init=before["id"])
    return kept | {"architecture": dict(before["architecture"]), "scorer": asdict(scorer)}, None


def _fresh(run: FlowRun[RamSettings]) -> tuple[ModelMetadata, Weights | None]:
    model = run.settings.model
    if model.caption_layers == 1:
        raise LabelmillError("model.caption_layers must be 0, or 2 and more: the first two are the tag decoder's.")
    scorer, encoder = run.weights(model.scorer).as_scorer(), run.weights(model.encoder) if model.encoder else None
    architecture = {"encoder": encoder and encoder.timm_description(), "text_width": scorer.text_width()}
    architecture |= {"width": model.width, "caption_layers": model.caption_layers}
    texts = ModelMetadata(scorer=asdict(scorer), templates=model.templates, tokenizer=model.tokenizer)
    return texts | {"architecture": architecture}, encoder
