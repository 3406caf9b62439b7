"""The plan: a source's samples in shuffled work shards, which stay as they are while the source grows."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.output import check_output
from labelmill.storage.samples import Sample, from_table

FORMAT = 1


@dataclass(frozen=True)
class WorkShard:
    name: str  # the fingerprint of its rows
    count: int
    size: int  # bytes of its images
    # Its names before samples were removed from it. Their stage results still cover all that remain.
    earlier: tuple[str, ...] = ()


@dataclass(frozen=True)
class Owner:
    """Which flow an output belongs to. Every flow saves this in plan.json, and a labelling flow its whole `Plan`."""

    output: str
    flow: str
    source: str
    preset: str
    trial: bool


@dataclass(frozen=True)
class Plan(Owner):
    labels: list[str]  # the source's own names for its classes, in index order
    shards: list[WorkShard]
    source_count: int  # usable samples in the source, of which a trial plans a few

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    def url(self, shard: WorkShard) -> str:
        return shard_url(self.output, shard.name)

    def with_removed_samples(self, before: Plan | None) -> Plan:
        """The plan to save until the run has published: if it fails, samples that come back find their results."""
        earlier = before.shards if before else []
        names = {shard.name for shard in earlier}
        added = [shard for shard in self.shards if names.isdisjoint((shard.name, *shard.earlier))]
        return replace(self, shards=[*earlier, *added])


def spread_over[T](parts: Sequence[T], count: int) -> Sequence[T]:
    """At most `count`, from first to last, so that images that were added later are among them."""
    return parts[:: max(1, math.ceil(len(parts) / count))]


def read_samples(url: str) -> list[Sample]:
    return from_table(files.read_table(url))


def load_plan(output: str) -> Plan | None:
    return saved if isinstance(saved := _load(output), Plan) else None


def _load(output: str) -> Owner | None:
    try:
        saved = json.loads(files.read(f"{output}/plan/plan.json"))
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError:
        raise LabelmillError(f"{output}/plan/plan.json is damaged. Delete that file, and run again.") from None
    if saved.pop("format") > FORMAT:
        raise LabelmillError(f"{output} was made by a newer labelmill. Upgrade to add to it.")
    if "shards" not in saved:
        return Owner(output, **saved)
    shards = [WorkShard(**shard | {"earlier": tuple(shard["earlier"])}) for shard in saved.pop("shards")]
    return Plan(output, **saved, shards=shards)


def check_owner(output: str, flow: str) -> Owner | None:
    """Check that the output is this flow's to write to, and return what its last run saved."""
    check_output(output)
    before = _load(output)
    if before and before.flow != flow:
        raise LabelmillError(f"{output} holds the output of {before.flow}. Choose another output.")
    return before


def save_plan(plan: Owner) -> None:
    saved = {"format": FORMAT, **asdict(plan)}
    del saved["output"]
    files.write(f"{plan.output}/plan/plan.json", json.dumps(saved).encode())


def plan_shards(
    samples: pa.Table, output: str, before: Plan | None, seed: int, limit: int | None, shard_size: int | None
) -> list[WorkShard]:
    """Keep the earlier shards, less what was removed or changed, and deal the other samples into new ones."""
    order = np.argsort(_hashes(samples.select(["id"]), seed), kind="stable")[:limit]
    content = _hashes(samples, 0)
    known = np.sort(content[order])
    shards, placed = [], [np.empty(0, np.uint64)]
    for shard, rows in _earlier_shards(before):
        row_hashes = _hashes(rows, 0)
        alive = known[np.searchsorted(known, row_hashes) % len(known)] == row_hashes
        placed.append(row_hashes[alive])
        if alive.all():
            shards.append(shard)
        elif alive.any():
            shards.append(_save_shard(output, rows.filter(alive), (shard.name, *shard.earlier)))
    added = order[~np.isin(content[order], np.concatenate(placed))]
    if len(added):
        size = shard_size or min(2000, max(32, len(order) // 256))
        parts = np.array_split(added, math.ceil(len(added) / size))
        rows = samples.combine_chunks()
        threads = files.concurrency(output)
        shards += files.prefetch_map(lambda part: _save_shard(output, rows.take(part)), parts, threads)
    return shards


def shares_samples(samples: pa.Table, plan: Plan) -> bool:
    ids = np.sort(_hashes(samples.select(["id"]), 0))
    return any(np.isin(_hashes(rows.select(["id"]), 0), ids).any() for _, rows in _earlier_shards(plan))


def _earlier_shards(plan: Plan | None) -> Iterator[tuple[WorkShard, pa.Table]]:
    """A plan's shards and their rows. One whose file is damaged is skipped, so its samples are planned anew."""
    if plan is None:
        return

    def read(shard: WorkShard) -> pa.Table | None:
        try:
            return files.read_table(plan.url(shard))
        except FileNotFoundError, pa.ArrowException:
            return None

    for shard, rows in zip(plan.shards, files.prefetch_map(read, plan.shards, files.concurrency(plan.output))):
        if rows is not None:
            yield shard, rows


def _save_shard(output: str, rows: pa.Table, earlier: tuple[str, ...] = ()) -> WorkShard:
    name = files.fingerprint(_hashes(rows, 0).tobytes())
    files.write(shard_url(output, name), files.table_bytes(rows))
    return WorkShard(name, len(rows), pc.sum(rows["size"]).as_py(), earlier)


def shard_url(output: str, name: str) -> str:
    return f"{output}/plan/shards/{name}.parquet"


def _hashes(table: pa.Table, seed: int) -> np.ndarray:
    """64 bits per row that depend on its content alone."""
    digests = bytearray()
    for batch in table.to_batches(20_000):
        for row in zip(*(column.to_pylist() for column in batch.columns)):
            digests += hashlib.blake2b(ascii((seed, row)).encode(), digest_size=8).digest()
    return np.frombuffer(digests, "<u8")
