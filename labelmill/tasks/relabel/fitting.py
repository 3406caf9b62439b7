"""The whole-dataset step of relabelling: find the labeler that this run should use, or have one trained."""

from dataclasses import asdict, replace
from functools import partial

from labelmill.settings.relabel import RelabelSettings
from labelmill.storage import files
from labelmill.storage.cache import result_digest
from labelmill.storage.plan import Plan, read_samples
from labelmill.tasks.fitted import earlier_fit, note_kept
from labelmill.tasks.relabel.labeler_file import FORMAT, SavedLabeler, describe_features, read_labeler
from labelmill.tasks.relabel.method import Method
from labelmill.tasks.relabel.witnesses import ReadMaps, map_path
from labelmill.tasks.run import Run
from labelmill.tasks.staging import Results, result_urls

TITLE = "Train the labeler"
_MAPS_WATCHED = 32
_VERSION = 1  # raise it when the same inputs would train another labeler


def fit_labeler(run: Run[RelabelSettings], method: Method, *stages: Results | None) -> SavedLabeler:
    with run.timed(TITLE):
        labeler = _brought(run, method.labeler) if method.labeler else _own(run, method, stages)
    run.fitted["labeler"] = labeler.url.removeprefix(f"{run.output}/")
    for note in labeler.about["notes"]:
        run.note(note)
    return labeler


def _brought(run: Run[RelabelSettings], labeler: SavedLabeler) -> SavedLabeler:
    """It is copied into the output, where the workers can reach it and the lineage can rely on it."""
    data = files.read(labeler.url)
    url = f"{run.output}/labeler/{files.fingerprint(data)}.safetensors"
    files.write(url, data)
    run.note(
        f"The labeler comes from {run.settings.labeler.path}, and was fitted on {labeler.about['images']:,} images."
    )
    return labeler._replace(url=url)


def _own(run: Run[RelabelSettings], method: Method, stages: tuple[Results | None, ...]) -> SavedLabeler:
    settings, plan = run.settings, run.plan
    # Images that are added bring their label maps, which is no reason to fit again.
    teacher = replace(method.teacher, listing="") if isinstance(method.teacher, ReadMaps) else method.teacher
    witnesses = [stage and stage.identity() for stage in (method.regions, teacher, method.scorer)]
    training = [settings.labeler.model_dump(), settings.train.epochs, settings.teacher.keep]
    recipe = files.fingerprint([_VERSION, witnesses, training, asdict(method.classes)])
    kept = (before := earlier_fit(run, "labeler")) and read_labeler(f"{run.output}/{before}")
    if kept and kept.about.get("recipe") == recipe and not _any_replaced(kept.about.get("maps", {})):
        note_kept(run, "labeler", kept.about["planned"])
        return kept

    shards = [(plan.url(shard), result_urls(shard, *stages)) for shard in plan.shards]
    data = [(shard.name, [result_digest(url) for url in urls]) for shard, (_, urls) in zip(plan.shards, shards)]
    url = f"{run.output}/labeler/{files.fingerprint([recipe, data])}.safetensors"
    if read_labeler(url) is None:
        about = {
            "format": FORMAT,
            "recipe": recipe,
            "planned": plan.count,
            "maps": _some_maps(plan, method.teacher.folder) if isinstance(method.teacher, ReadMaps) else {},
            "features": describe_features(method.regions.features),
            "teacher": "probe" if method.teacher is None else "model",
            **asdict(method.classes),
        }
        run.pool.call(partial(_train, url, about, shards, method, settings), TITLE)
    labeler = read_labeler(url)
    assert labeler is not None
    return labeler


def _some_maps(plan: Plan, folder: str) -> dict[str, str]:
    """The stamps of a sample of the label maps, by which a later run notices that they are another teacher's."""
    urls = (f"{folder}/{map_path(sample.id)}" for sample in read_samples(plan.url(plan.shards[0]))[:_MAPS_WATCHED])
    return {entry.url: entry.stamp for entry in map(files.describe, urls) if entry}


def _any_replaced(stamps: dict[str, str]) -> bool:
    return any(entry and entry.stamp != stamps[entry.url] for entry in map(files.describe, stamps))


def _train(url: str, about: dict, shards: list, method: Method, settings: RelabelSettings) -> None:
    from labelmill.tasks.relabel.training import train_labeler  # imports torch, so in the actor alone

    labeler, facts = train_labeler(shards, method.classes, settings, has_teacher=method.teacher is not None)
    files.write(url, labeler.to_bytes(about | facts))
