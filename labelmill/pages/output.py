"""A labelling flow's output, as the page reads it: a few of its records, and any of its pictures."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from labelmill.errors import BadSample, LabelmillError
from labelmill.storage import files
from labelmill.storage.answers import ImageRef
from labelmill.storage.dataset.index import FileEntry, index_url
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.dataset.records import Record
from labelmill.storage.output import is_ours
from labelmill.storage.plan import load_plan, read_samples, shard_url, spread_over
from labelmill.storage.samples import Sample, fetch

_TABLES = 8


class Located(NamedTuple):
    image: ImageRef
    sample: Sample  # where it was read: in the source, or else in the dataset's tar
    data: bytes


def read_sample(sample: Sample, checksum: int | None = None) -> Located:
    if sample.size < 0:
        raise BadSample("the file does not exist")
    data = fetch(sample, checksum)
    return Located(ImageRef(sample.id, sample.size, zlib.crc32(data)), sample, data)


class Output:
    """It has no `dataset` if its run published none, as one that finds nothing does."""

    def __init__(self, location: str) -> None:
        if not files.describe(index_url(location)) and is_ours(f"{location}/dataset"):  # of label-check-train
            location += "/dataset"
        self.plan = load_plan(location)
        self.dataset = Dataset(location) if files.describe(index_url(location)) or not self.plan else None
        self.folder = self.dataset.folder if self.dataset else location
        if self.folder.endswith("/preview") and is_ours(files.parent(self.folder)):
            self.folder = files.parent(self.folder)
        self._shard = lru_cache(64)(self._read_shard)

    def records(self, most: int) -> Iterator[tuple[ImageRef, Record]]:
        """All the annotations, or `most` from across the dataset. Without a dataset, those of planned images."""
        if self.dataset is None:
            shards = spread_over(self.plan.shards if self.plan else [], _TABLES)
            for shard in shards:
                for sample in islice(self._shard(shard.name).values(), most // len(shards)):
                    yield ImageRef(sample.id, sample.size, shard=shard.name), {"regions": []}
            return
        parts: Sequence[FileEntry] = self.dataset.index["annotations"]
        each = most
        if len(self.dataset) > most:
            parts = spread_over(parts, _TABLES)
            each = most // len(parts)
        for part in parts:
            for name, row in islice(self.dataset.rows_by_shard(part), each):
                yield ImageRef(row["id"], shard=name), row

    def locate(self, image: ImageRef) -> Located:
        """The picture that was labelled: the source's file, or the dataset's copy if that has gone or changed."""
        failure: Exception = BadSample("neither the plan nor the dataset has it")
        if sample := self._shard(image.shard).get(image.id):
            try:
                return read_sample(sample, image.checksum)
            except (BadSample, LabelmillError) as error:
                failure = error
            image = image._replace(size=sample.size)
        if copy := self._copy(image):
            return read_sample(copy)._replace(image=image)
        raise BadSample(str(failure))

    def _read_shard(self, name: str | None) -> dict[str, Sample]:
        with suppress(OSError, ValueError):
            return {sample.id: sample for sample in read_samples(shard_url(self.folder, str(name)))}
        return {}

    def _copy(self, image: ImageRef) -> Sample | None:
        if not (self.dataset and self.dataset.index["shardlist"]):
            return None
        for number, part in enumerate(self.dataset.index["annotations"]):
            if any(name == image.shard for name, _, _ in part["spans"]):
                with suppress(ValueError):
                    place = [row["id"] for _, row in self.dataset.rows_by_shard(part, ["id"])].index(image.id)
                    offset, size, _, _ = self.dataset.places(number)[place].tolist()
                    return Sample(image.id, self.dataset.tar_url(number), size, offset=offset)
        return None
