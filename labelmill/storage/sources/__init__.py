"""Readers of every kind of source. Start with `list_source` below; `examples` reads labelled sets for training."""

import json
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.index import is_dataset
from labelmill.storage.deadlines import unless_it_hangs
from labelmill.storage.samples import MAX_FILE_BYTES, Sample, from_table, to_table
from labelmill.storage.sources import annotated, archives, folders, tables
from labelmill.storage.sources.class_names import named
from labelmill.storage.sources.name_lists import read_class_names
from labelmill.storage.sources.options import ReadOptions


@unless_it_hangs
def check_source(source: str) -> files.Entry | None:
    """Raise unless the source exists. Returns its entry, or None for a pattern of tars."""
    entry = files.describe(source, retry_seconds=0)  # at the start, silence more likely means a wrong address
    if entry is None and not archives.is_pattern(source):
        raise LabelmillError(f"The source {source} does not exist.")
    return entry


@unless_it_hangs
def list_source(source: str, options: ReadOptions) -> pa.Table:
    """One row of SAMPLE_SCHEMA per distinct id."""
    samples = map(_screened, _samples(source, options))
    if options.class_names:
        samples = map(partial(named, names=read_class_names(options.class_names, options.encoding)), samples)
    chunks = [to_table(chunk) for chunk in files.chunked(samples, 20_000)]
    if not chunks:
        raise LabelmillError(f"The source {source} holds no images.")
    return _merge_repeats(pa.concat_tables(chunks))


def _samples(source: str, options: ReadOptions) -> Iterator[Sample]:
    entry = check_source(source)
    if entry is None:
        return archives.read_tars(archives.matching_tars(source), archives.pattern_root(source), options)
    if is_dataset(source):
        return annotated.read_dataset(source)
    if entry.is_folder:
        return folders.read_folder(source, options)
    if archives.is_tar(source):
        return archives.read_tars([entry], files.parent(source), options)
    if tables.is_table(source):
        return tables.read_table(entry, entry.name, options)
    if source.lower().endswith(".json"):
        return annotated.read_coco(source, options)
    suffixes = ", ".join(tables.SUFFIXES)
    raise LabelmillError(f"The source {source} is not a folder, a tar, COCO JSON or a table ({suffixes}).")


def _screened(sample: Sample) -> Sample:
    if not sample.url.isascii() and sample.url.encode(errors="replace").decode() != sample.url:
        return Sample(sample.id.encode(errors="backslashreplace").decode(), problem="the file name is not valid UTF-8")
    if sample.problem is None and sample.size < 0:
        return sample._replace(problem="the file does not exist")
    if sample.problem is None and sample.size > MAX_FILE_BYTES:
        return sample._replace(problem=f"the file is larger than {MAX_FILE_BYTES >> 20} MB")
    return sample


def _merge_repeats(table: pa.Table) -> pa.Table:
    """Rows that name one image, in any spelling, become one sample with all their captions. Their labels must agree."""
    whole_file = pc.and_(table["offset"].is_null(), pc.not_equal(table["url"], ""))
    images = pc.if_else(whole_file, table["url"], table["id"]).cast(pa.large_string())
    counts = pc.value_counts(images)
    if len(counts) == len(table):
        return table
    repeated = pc.is_in(images, counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
    groups: dict[str, list[Sample]] = {}
    for image, sample in zip(images.filter(repeated).to_pylist(), from_table(table.filter(repeated))):
        groups.setdefault(image, []).append(sample)
    merged = []
    for rows in groups.values():
        labels = sorted({row.label for row in rows if row.label is not None})
        captions = list(dict.fromkeys(caption for row in rows for caption in row.captions or ()))
        name = min((row.id for row in rows), key=len)
        sample = rows[0]._replace(id=name, label=labels[0] if labels else None, captions=captions or None)
        conflict = f"listed with several labels: {json.dumps(labels, ensure_ascii=False)}"
        merged.append(sample._replace(problem=conflict) if len(labels) > 1 else sample)
    return pa.concat_tables([table.filter(pc.invert(repeated)), to_table(merged)])
