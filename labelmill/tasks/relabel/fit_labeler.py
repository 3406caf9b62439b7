"""The whole-dataset step of relabelling: find the labeler that this run should use, or have one trained."""

from dataclasses import asdict, replace
from functools import partial

from labelmill.settings.relabel import RelabelSettings
from labelmill.storage import files
from labelmill.storage.cache import result_digest
from labelmill.storage.label_maps import map_path
from labelmill.storage.plan import Plan, read_samples
from labelmill.tasks.pipeline.fit import earlier_fit, note_kept
from labelmill.tasks.pipeline.results import Results, result_urls
from labelmill.tasks.relabel.labeler_file import FORMAT, SavedLabeler, describe_features, read_labeler
from labelmill.tasks.relabel.setup import RelabelSetup
from labelmill.tasks.relabel.teacher import ReadMaps
from labelmill.tasks.run import Run

FIT_LABELER = "Train the labeler"
_MAPS_WATCHED = 32
_VERSION = 1  # raise it when the same inputs would train another labeler


def fit_labeler(run: Run[RelabelSettings], setup: RelabelSetup, *stages: Results | None) -> SavedLabeler:
    with run.timed(FIT_LABELER):
        labeler = _brought(run, setup.labeler) if setup.labeler else _own(run, setup, stages)
    run.fitted["labeler"] = labeler.url.removeprefix(f"{run.output}/")
    for note in labeler.metadata["notes"]:
        run.note(note)
    return labeler


def _brought(run: Run[RelabelSettings], labeler: SavedLabeler) -> SavedLabeler:
    """Copy the user's labeler into the output, where the workers can reach it and the lineage can name it."""
    data = files.read(labeler.url)
    url = f"{run.output}/labeler/{files.fingerprint(data)}.safetensors"
    files.write(url, data)
    images = labeler.metadata["images"]
    run.note(f"The labeler comes from {run.settings.labeler.path}, and was fitted on {images:,} images.")
    return labeler._replace(url=url)


def _own(run: Run[RelabelSettings], setup: RelabelSetup, stages: tuple[Results | None, ...]) -> SavedLabeler:
    settings, plan = run.settings, run.plan
    # Images that are added bring their label maps, which is no reason to fit again.
    teacher = replace(setup.teacher, listing="") if isinstance(setup.teacher, ReadMaps) else setup.teacher
    sources = [stage and stage.identity() for stage in (setup.regions, teacher, setup.scorer)]
    training = [settings.labeler.model_dump(), settings.train.epochs, settings.teacher.keep]
    recipe = files.fingerprint([_VERSION, sources, training, asdict(setup.classes)])
    kept = (before := earlier_fit(run, "labeler")) and read_labeler(f"{run.output}/{before}")
    if kept and kept.metadata.get("recipe") == recipe and not _any_replaced(kept.metadata.get("maps", {})):
        note_kept(run, "labeler", kept.metadata["planned"])
        return kept

    shards = [(plan.url(shard), result_urls(shard, *stages)) for shard in plan.shards]
    data = [(shard.name, [result_digest(url) for url in urls]) for shard, (_, urls) in zip(plan.shards, shards)]
    url = f"{run.output}/labeler/{files.fingerprint([recipe, data])}.safetensors"
    if read_labeler(url) is None:
        metadata = {
            "format": FORMAT,
            "recipe": recipe,
            "planned": plan.count,
            "maps": _some_maps(plan, setup.teacher.folder) if isinstance(setup.teacher, ReadMaps) else {},
            "features": describe_features(setup.regions.features),
            "teacher": "probe" if setup.teacher is None else "model",
            **asdict(setup.classes),
        }
        run.pool.call(partial(_train, url, metadata, shards, setup, settings), FIT_LABELER)
    labeler = read_labeler(url)
    assert labeler is not None
    return labeler


def _some_maps(plan: Plan, folder: str) -> dict[str, str]:
    """The stamps of a sample of the label maps, by which a later run notices that they are another teacher's."""
    urls = (f"{folder}/{map_path(sample.id)}" for sample in read_samples(plan.url(plan.shards[0]))[:_MAPS_WATCHED])
    return {entry.url: entry.stamp for entry in map(files.describe, urls) if entry}


def _any_replaced(stamps: dict[str, str]) -> bool:
    return any(entry and entry.stamp != stamps[entry.url] for entry in map(files.describe, stamps))


def _train(url: str, metadata: dict, shards: list, setup: RelabelSetup, settings: RelabelSettings) -> None:
    from labelmill.tasks.relabel.train_labeler import train_labeler

    labeler, facts = train_labeler(shards, setup.classes, settings, has_teacher=setup.teacher is not None)
    files.write(url, labeler.to_bytes(metadata | facts))
