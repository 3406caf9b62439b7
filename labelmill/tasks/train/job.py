"""The first step of every training flow: list the sources, hold some images out, and describe the job."""

import math
import zlib
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import Weights
from labelmill.settings.training import Source, TrainingSettings
from labelmill.storage import files
from labelmill.storage.model_file import FORMAT, ModelMetadata, SavedModel, find_model
from labelmill.storage.sources.examples import SourceInfo
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.run import FlowRun
from labelmill.tasks.train.examples import Listed, list_examples

_VERSION = 1  # raise it when the same job would train another model
_TOO_FEW_TO_HOLD_OUT, _MOST_HELD_OUT = 100, 5000


class TrainingData(NamedTuple):
    parts: list[SourceInfo]  # those trained on
    training: pa.Table
    validation_part: SourceInfo
    validation: pa.Table
    rejects: list[tuple[str, str]]
    whole_count: int  # of training images, of which a trial takes a few


class RecipeInputs(TypedDict, total=False):
    init: SavedModel | None  # the run that it continues
    pretrained: Weights | None  # or the timm model that it starts from
    maps: str  # a classifier's folder of label maps
    trained: list[str]  # the tags that some image has
    counts: list[Counter[str]]  # a detector's boxes by class, per source,
    lambdas: list[float]  # the weight of each source's box losses,
    scored: list[str]  # and the classes to validate on


@dataclass(frozen=True)
class TrainingJob[S: TrainingSettings]:
    """All that the workers need. Its `metadata` becomes the model's, and `inputs` are for its recipe."""

    settings: S
    parts: list[SourceInfo]
    validation_part: SourceInfo
    count: int  # of training images
    metadata: ModelMetadata
    inputs: RecipeInputs
    output: str

    @property
    def folder(self) -> str:
        return f"{self.output}/training/{self.metadata['id']}"

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count / self.settings.train.batch_size)

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.settings.train.epochs


def gather_data[S: TrainingSettings](run: FlowRun[S], exact: bool | None = None) -> TrainingData:
    """List every source, and settle `run.settings`. `exact` speaks of the main source."""
    before = run.earlier_owner()
    settings = run.settings
    sources = [Source(path=run.source, images=settings.read.images, exact=exact), *settings.data.sources]
    with run.timed("List the sources"):
        listed = [_list(run, source, number) for number, source in enumerate(sources)]
        main = listed[0]
        if settings.data.val:
            apart = _list(run, settings.data.val, len(sources))
        else:
            held = _held_out(run, main.table)
            apart = Listed(main.part, main.table.filter(held) if held.any() else main.table[:_MOST_HELD_OUT], [])
            listed[0] = main._replace(table=main.table.filter(~held))
    training = pa.concat_tables(one.table for one in listed)
    whole_count, validation = len(training), apart.table
    if settings.limit and settings.limit < whole_count:
        if before and not before.trial and find_model(run.output):
            raise LabelmillError(f"{run.output} holds a whole run, which a trial would replace. Choose another output.")
        training, validation = (_some(table, settings.limit, settings.run.seed) for table in (training, validation))
        run.note(f"This is a trial on {settings.limit:,} random images of {whole_count:,}.")
    if shared := pc.sum(pc.is_in(_identities(validation), _identities(training))).as_py():
        run.note(f"{shared:,} of the {len(validation):,} validation images are trained on too, so they score high.")
    run.settle_preset(before)
    files.log.info("Preset: %s. Images: %s to train on, %s to validate on.", run.preset, len(training), len(validation))
    rejects = [reject for one in (*listed, apart) for reject in one.rejects]
    return TrainingData([one.part for one in listed], training, apart.part, validation, rejects, whole_count)


def _list[S: TrainingSettings](run: FlowRun[S], source: Source, number: int) -> Listed:
    read: dict[str, Any] = run.settings.read.model_dump() | {"images": source.images}
    listed = list_examples(files.absolute(source.path), ReadOptions("label", **read, scratch=run.scratch), number)
    if not len(listed.table) + len(listed.rejects):
        raise LabelmillError(f"The source {source.path} holds no images.")
    reasons = [reason for _, reason in listed.rejects]
    run.check_readable(reasons, len(listed.table) + len(reasons), listed.part.source)
    if listed.part.skipped_boxes:
        run.note(f"{source.path}: skipped {listed.part.skipped_boxes:,} boxes that are empty or of unlisted images.")
    return listed if source.exact is None else listed._replace(part=replace(listed.part, exact=source.exact))


def _held_out[S: TrainingSettings](run: FlowRun[S], table: pa.Table) -> np.ndarray:
    """Which rows are held out. A hash of the id decides, so an image stays on its side as the source grows."""
    fraction = min(run.settings.data.holdout, _MOST_HELD_OUT / len(table)) if len(table) >= _TOO_FEW_TO_HOLD_OUT else 0
    hashes = (zlib.crc32(files.fingerprint(name.as_py().encode()).encode()) for name in table["id"])
    return np.fromiter(hashes, np.int64) < fraction * 2**32


def _some(table: pa.Table, count: int, seed: int) -> pa.Table:
    return table.take(np.random.default_rng(seed).permutation(len(table))[:count])


def _identities(table: pa.Table) -> pa.Array:
    """An image's file name and length, which a copy of it in another source has too."""
    names = pc.replace_substring_regex(table["id"], ".*/", "")
    return pc.binary_join_element_wise(names, table["size"].cast(pa.string()), "/").combine_chunks()


def make_job[S: TrainingSettings](
    run: FlowRun[S], data: TrainingData, metadata: ModelMetadata, inputs: RecipeInputs
) -> TrainingJob[S]:
    """Write the job's folder. It is named by all that the model depends on, so only the same job resumes it."""
    settings, count = run.settings, len(data.training)
    with run.timed("Plan"):
        run.trial = count < data.whole_count
        run.own_output()
        tables = {name: files.table_bytes(getattr(data, name)) for name in ("training", "validation")}
        chosen = settings.model_dump(mode="json", exclude={"source", "output", "run", "read"})
        content = [files.fingerprint(table) for table in tables.values()]
        models = [asdict(weights) for weights in run.models.values()]
        name = files.fingerprint([_VERSION, chosen, settings.run.seed, content, models, metadata])[:12]
        sources = [{"source": part.source, "exact": part.exact, **(part.version or {})} for part in data.parts]
        metadata = metadata | {"format": FORMAT, "id": name, "lineage": {**run.lineage(), "sources": sources}}
        job = TrainingJob(settings, data.parts, data.validation_part, count, metadata, inputs, run.output)
        for kind, table in tables.items():
            files.write(f"{job.folder}/{kind}.parquet", table)
    return job
