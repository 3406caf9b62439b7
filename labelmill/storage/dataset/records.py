"""What a dataset holds for each sample: its record, its row of annotations, or its reject."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from labelmill.storage.samples import Sample

Record = dict[str, Any]  # as in KEY.json; also one of its labels or regions
Fields = Sequence[tuple[str, pa.DataType]]
UNDER_THRESHOLD = "under the threshold"  # a reason for dropping a region
GIVEN = ("original", "human")  # the sources of the labels that no model made


@dataclass
class Verdict:
    """What an engine decided about one sample. With a `reason`, the sample is a reject."""

    labels: list[Record] = field(default_factory=list)
    regions: list[Record] = field(default_factory=list)
    dropped: list[Record] = field(default_factory=list)  # regions that were found but not kept, and why
    reason: str | None = None
    fields: Record = field(default_factory=dict)  # more for the record: `captions`, or the engine's own fields


_LABEL: list[tuple[str, pa.DataType]] = [("name", pa.string()), ("index", pa.int32()), ("score", pa.float64())]
_REGION = [*_LABEL, ("box", pa.list_(pa.float64())), ("span", pa.list_(pa.int32()))]
_MASK = pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())])
REGIONS_WITH_SOURCE = ("regions", pa.list_(pa.struct([*_REGION, ("mask", _MASK), ("source", pa.string())])))
ANNOTATION_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("captions", pa.list_(pa.string())),
        ("labels", pa.list_(pa.struct([*_LABEL, ("source", pa.string())]))),
        ("regions", pa.list_(pa.struct([*_REGION, ("mask", _MASK)]))),
        ("dropped", pa.list_(pa.struct([*_REGION, ("reason", pa.string())]))),
        ("metadata", pa.string()),
        ("key", pa.string()),
        # Where KEY.jpg and KEY.json lie in the tar, so that one ranged read fetches a sample.
        ("image_offset", pa.int64()),
        ("image_size", pa.int64()),
        ("record_offset", pa.int64()),
        ("record_size", pa.int64()),
    ]
)
REJECT_SCHEMA = pa.schema([("id", pa.string()), ("reason", pa.string())])


def reject_table(rejects: Iterable[tuple[str, str]]) -> pa.Table:
    return pa.Table.from_pylist([{"id": name, "reason": reason} for name, reason in rejects], REJECT_SCHEMA)


class LabelledSample(NamedTuple):
    sample: Sample
    checksum: int | None
    record: Record
    dropped: list[Record]
