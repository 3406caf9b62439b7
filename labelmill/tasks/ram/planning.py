"""Turn the settings and the sources into the job of train-ram. Every model is fetched and checked here."""

from dataclasses import asdict
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.models.weights import Weights, named_weights
from labelmill.models.word_lists import phrase_bank
from labelmill.settings.ram import RamSettings
from labelmill.storage import files
from labelmill.storage.saved import open_model
from labelmill.tasks.run import FlowRun
from labelmill.tasks.training.planning import Data, Job, gather, make_job
from labelmill.tasks.training.sources import count_names

KIND = "ram"


def models(settings: Any) -> list[str]:
    model = settings.model
    return list(filter(None, [model.scorer, model.encoder, model.tokenizer if model.caption_layers else None]))


def plan_tagger(run: FlowRun[RamSettings]) -> tuple[Job, Data]:
    data = gather(run)
    model, counts = run.settings.model, count_names(data.training, "labels")
    if not counts:
        raise LabelmillError(f"{run.source} has no tags to train on. tag-images makes tags of captions.")
    init = open_model(model.init, KIND) if model.init else None
    with run.timed("Get the models"):
        about, encoder = _continued(run, init.about) if init else _fresh(run)
    # A tag that no image has would only learn never to fire, whatever is in the picture.
    trained = [name for name in dict.fromkeys(name for part in data.parts for name in part.classes) if counts[name]]
    known = [*(init.about["classes"] if init else ()), *(name for part in data.parts for name in part.classes)]
    about |= {"kind": KIND, "classes": list(dict.fromkeys(known))}
    if about["architecture"]["encoder"] is None:  # it starts from the zero-shot scores
        about["phrase_bank"] = files.fingerprint(phrase_bank())
    about["architecture"]["side"] = model.resolution
    return make_job(run, data, "labelmill.tasks.ram.course", about, init=init, encoder=encoder, trained=trained), data


def _continued(run: FlowRun[RamSettings], before: dict[str, Any]) -> tuple[dict[str, Any], None]:
    scorer = named_weights(before["scorer"])
    run.models[scorer.name] = scorer
    run.fitted["init"] = {"id": before["id"], "source": run.settings.model.init}
    kept = {name: before[name] for name in ("templates", "tokenizer")}
    return kept | {"architecture": dict(before["architecture"]), "scorer": asdict(scorer), "init": before["id"]}, None


def _fresh(run: FlowRun[RamSettings]) -> tuple[dict[str, Any], Weights | None]:
    model = run.settings.model
    if model.caption_layers == 1:
        raise LabelmillError("model.caption_layers must be 0, or 2 and more: the first two are the tag decoder's.")
    scorer, encoder = run.weights(model.scorer).as_scorer(), run.weights(model.encoder) if model.encoder else None
    architecture = {
        "encoder": encoder and encoder.timm_description(),
        "text_width": scorer.config()["model_cfg"]["embed_dim"],
        "width": model.width,
        "caption_layers": model.caption_layers,
    }
    about = {
        "architecture": architecture,
        "scorer": asdict(scorer),
        "templates": model.templates,
        "tokenizer": model.tokenizer,
    }
    return about, encoder
