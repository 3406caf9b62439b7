"""Read any labelled source as a table of examples."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa

from labelmill.settings.registry import follows_captions
from labelmill.storage import files
from labelmill.storage.dataset.index import is_dataset
from labelmill.storage.deadlines import unless_it_hangs
from labelmill.storage.samples import UNLABELLED, Sample, from_table
from labelmill.storage.sources import check_source, list_source
from labelmill.storage.sources.examples import (
    EXAMPLE_SCHEMA,
    Example,
    LabelledSource,
    SourceInfo,
    from_coco,
    from_dataset,
    place_of,
)
from labelmill.storage.sources.label_lists import from_paper_tsv, from_voc, is_paper_tsv, is_voc_list
from labelmill.storage.sources.name_lists import read_class_names
from labelmill.storage.sources.options import ReadOptions
from labelmill.tasks.pipeline.classes import classes_of, imagenet_names


class Listed(NamedTuple):
    part: SourceInfo
    table: pa.Table
    rejects: list[tuple[str, str]]


@unless_it_hangs
def list_examples(source: str, options: ReadOptions, number: int = 0) -> Listed:
    """A source's examples as a table, with `number` in its column `part`, and its rejects."""
    part, examples = _open(source, options)
    tables, rejects = [EXAMPLE_SCHEMA.empty_table()], []
    for some in files.chunked(examples, 10_000):
        rejects += [(one["id"], one["problem"]) for one in some if one.get("problem")]
        usable = [one | {"part": number} for one in some if not one.get("problem")]
        tables.append(pa.Table.from_pylist(usable, EXAMPLE_SCHEMA))
    return Listed(part, pa.concat_tables(tables), rejects)


def count_names(table: pa.Table, column: str) -> Counter[str]:
    """How often each name occurs among the `labels` or the `regions`."""
    names = pa.chunked_array([chunk.flatten().field("name") for chunk in table[column].chunks], pa.string())
    return Counter({row["values"]: row["counts"] for row in names.value_counts().to_pylist()})


def _open(source: str, options: ReadOptions) -> LabelledSource:
    check_source(source)
    if is_dataset(source):
        return from_dataset(source, follows_captions)
    if source.lower().endswith(".json"):
        return from_coco(source, options.images, options.elsewhere)
    if is_voc_list(source):
        return from_voc(source, options)
    if is_paper_tsv(source, options.encoding):
        beside = filter(files.describe, (f"{source}.classes.txt", f"{files.parent(source)}/classes.txt"))
        names = options.class_names or next(beside, None)
        classes = read_class_names(names, options.encoding) if names else imagenet_names()
        return from_paper_tsv(source, classes, options)
    return _singly_labelled(source, options)


def _singly_labelled(source: str, options: ReadOptions) -> LabelledSource:
    listing = list_source(source, options)
    labels = sorted(listing["label"].unique().drop_null().to_pylist())
    classes = classes_of(labels)
    names = dict(zip(classes.labels, classes.names))
    samples = (sample for batch in listing.to_batches(10_000) for sample in from_table(batch))

    def example(sample: Sample) -> Example:
        if not sample.label and options.needs == "label":
            sample = sample._replace(problem=sample.problem or UNLABELLED)
        own = [{"name": names[sample.label], "score": 1.0, "source": "original"}] if sample.label else []
        return place_of(sample) | {"captions": sample.captions or [], "regions": [], "labels": own}

    examples = map(example, samples)
    return LabelledSource(SourceInfo(source, classes.names if labels else []), examples)
