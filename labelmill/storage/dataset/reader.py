"""Read a published dataset."""

import io
import json
import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, starmap

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.index import FileEntry, index_url, read_index
from labelmill.storage.dataset.records import Record
from labelmill.storage.files import AnyPath

_PLACES = ["image_offset", "image_size", "record_offset", "record_size"]


class Dataset:
    """A sequence of (image, record), of the version that was current when it was opened."""

    def __init__(self, location: str) -> None:
        self.index = read_index(location)
        self.folder = files.parent(index_url(location))
        self.classes: list[str] = self.index["classes"]
        self._starts = [0, *accumulate(part["nsamples"] for part in self.index["annotations"])]
        self._places: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> tuple[Image.Image, Record]:
        position = range(len(self))[operator.index(position)]
        shard = bisect_right(self._starts, position) - 1
        places = self.places(shard)[position - self._starts[shard]]
        image_offset, image_size, record_offset, record_size = places.tolist()
        data = files.read(self.tar_url(shard), image_offset, record_offset + record_size)
        return self._decode(shard, data[:image_size], data[record_offset - image_offset :])

    def __iter__(self) -> Iterator[tuple[Image.Image, Record]]:
        return starmap(self._decode, self._members())

    def jpegs(self) -> Iterator[bytes]:
        return (jpeg for _, jpeg, _ in self._members())

    def annotations(self, columns: Sequence[str] | None = None) -> Iterator[Record]:
        """The rows of the annotation tables, in the samples' order. Reads no image."""
        return self._rows(self.index["annotations"], columns)

    def declined(self) -> Iterator[Record]:
        """The same rows for the samples that a filter rejected, with the boxes that they had."""
        return self._rows(self.index["declined"], None)

    def rows_by_shard(self, part: FileEntry, columns: Sequence[str] | None = None) -> Iterator[tuple[str, Record]]:
        """The rows of one of the index's `annotations`, each with the name of its work shard."""
        shards = (name for name, start, stop in part["spans"] for _ in range(start, stop))
        return zip(shards, (row for batch in self._table(part, columns).to_batches(100) for row in batch.to_pylist()))

    def _rows(self, parts: list[FileEntry], columns: Sequence[str] | None) -> Iterator[Record]:
        return (row for part in parts for row in self._table(part, columns).to_pylist())

    def _members(self) -> Iterator[tuple[int, bytes, bytes]]:
        for shard in range(len(self._starts) - 1):
            places = self.places(shard).tolist()
            with files.open_file(self.tar_url(shard)) as tar:
                for image_offset, image_size, record_offset, record_size in places:
                    tar.seek(image_offset)
                    jpeg = tar.read(image_size)
                    tar.seek(record_offset)
                    yield shard, jpeg, tar.read(record_size)

    def tar_url(self, shard: int) -> str:
        if not self.index["shardlist"]:
            raise LabelmillError(f"{self.folder} has annotations but no images: run again without write.tars=false.")
        return f"{self.folder}/{self.index['shardlist'][shard]['url']}"

    def places(self, shard: int) -> np.ndarray:
        """Per sample of a tar: where its image starts, its size, and the same for its record."""
        if shard not in self._places:
            tar = files.describe(self.tar_url(shard))
            if tar is None or tar.size != self.index["shardlist"][shard]["filesize"]:
                raise self._damaged(self.tar_url(shard))
            table = self._table(self.index["annotations"][shard], _PLACES)
            self._places[shard] = np.stack([table[name].to_numpy() for name in _PLACES], axis=1)
        return self._places[shard]

    def _table(self, part: FileEntry, columns: Sequence[str] | None) -> pa.Table:
        url = f"{self.folder}/{part['url']}"
        try:
            return files.read_table(url, list(columns) if columns else None)
        except (OSError, ValueError) as error:
            raise self._damaged(url) from error

    def _decode(self, shard: int, jpeg: bytes, record: bytes) -> tuple[Image.Image, Record]:
        try:
            image = Image.open(io.BytesIO(jpeg), formats=("JPEG",))
            image.load()
            return (image if image.mode == "RGB" else image.convert("RGB")), json.loads(record)
        except (OSError, ValueError) as error:
            raise self._damaged(self.tar_url(shard)) from error

    def _damaged(self, url: str) -> LabelmillError:
        return LabelmillError(f"{url} is missing or damaged. Run `labelmill verify {self.folder}`.")


def open_dataset(path: AnyPath) -> Dataset:
    """A dataset as a sequence of (PIL image, record). `path` is its folder, or an `index-vN.json` in it."""
    return Dataset(files.absolute(path))
