"""Bring a dataset's tars up to date: keep what stands, mend what is damaged, and write the rest."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from labelmill.storage import files
from labelmill.storage.dataset import versions
from labelmill.storage.dataset.index import FORMAT, FileEntry, Index
from labelmill.storage.dataset.records import LabelledSample
from labelmill.storage.dataset.verify import damaged_files
from labelmill.tasks.pipeline.decide import Decider, decide_shard
from labelmill.tasks.pipeline.tars import NotTheSame, Span, Written, split_into_tars, write_tar
from labelmill.tasks.run import Advance, Run

WRITING = "Write the dataset"


class ShardDigest(NamedTuple):
    """What one work shard gives to the dataset."""

    digest: str
    samples: int
    size: int


class DatasetWriter:
    def __init__(self, run: Run, decider: Decider, folder: str) -> None:
        self._run, self.decider, self._folder = run, decider, folder
        shards = {shard.name: shard for shard in run.plan.shards}
        # Large sets are decided twice rather than held in memory.
        remembered = max(2, 2000 * len(shards) // run.plan.count)
        self.decide = lru_cache(remembered)(lambda name: decide_shard(run.plan, decider, shards[name]))
        self.lost: list[tuple[LabelledSample, str]] = []
        self.written = 0

    def write(self, parts: dict[str, ShardDigest], before: Index | None, on_loss: Callable[[], None]) -> Index:
        """Add tars to the current version if all that it holds still stands. Otherwise start a new one."""
        digests = {name: part.digest for name, part in parts.items() if part.samples}
        classes = self.decider.classes
        version, tars, tables, present = versions.next_version(self._folder), [], [], {}
        if (
            before
            and before["parts"].items() <= digests.items()
            and before["classes"] == classes[: len(before["classes"])]
            and bool(before["shardlist"]) == self._run.settings.write.tars
            and (mended := self._mend(before)) is not None
        ):
            version, tars, tables, present = before["version"], list(before["shardlist"]), mended, before["parts"]

        counts = {name: parts[name].samples for name in digests if name not in present}
        dealt = split_into_tars(counts, sum(parts[name].size for name in counts), self._run.settings.write.shard_mb)
        with self._run.progress(WRITING, sum(counts.values()), 0) as advance:
            for spans in dealt:
                # Named for its content, so that two runs on an object store cannot overwrite each other's tars.
                content = files.fingerprint([(*span, parts[span[0]].digest) for span in spans])[:8]
                written = self._write_tar(f"{version}/{len(tables):06d}-{content}", spans, advance)
                tars += filter(None, [written.tar])
                tables.append(written.table | {"spans": [list(span) for span in spans]})
                if written.lost:  # so that the next run does not take these work shards for written
                    self.lost += written.lost
                    digests |= {name: "incomplete" for name, _, _ in spans}
                    on_loss()
        return {
            "__kind__": "wids-shard-index-v1",
            "wids_version": 1,
            "labelmill_format": FORMAT,
            "version": version,
            "nsamples": sum(table["nsamples"] for table in tables),
            "shardlist": tars,
            "annotations": tables,
            "likely": self.decider.label_threshold,
            "classes": classes,
            "parts": digests,
        }

    def _mend(self, index: Index) -> list[FileEntry] | None:
        """Make damaged files again, and return the index's annotations. None if a tar would come out different."""
        damaged, tables = damaged_files(self._folder, index), list(index["annotations"])
        for number, table in enumerate(tables):
            tar = index["shardlist"][number] if index["shardlist"] else None
            if faulty := damaged & {file["url"] for file in (table, tar) if file}:
                name = table["url"].removeprefix("annotations/").removesuffix(".parquet")
                try:
                    written = self._write_tar(name, table["spans"], lambda _: None, tar["sha256"] if tar else None)
                except NotTheSame:
                    return None
                tables[number] = table | written.table
                self._run.note(f"Repaired {' and '.join(sorted(faulty))}.")
        return tables

    def _write_tar(self, name: str, spans: list[Span], advance: Advance, sha256: str | None = None) -> Written:
        def samples() -> Iterator[LabelledSample]:
            for shard, start, stop in spans:
                yield from self.decide(shard).kept[start:stop]

        first = next(samples()).sample
        written = write_tar(
            self._folder,
            name,
            samples(),
            label_indices=self.decider.label_indices,
            fields=self.decider.fields,
            threads=files.concurrency(first.url) or (0 if first.url.lower().endswith(("jpg", "jpeg")) else 4),
            with_tar=self._run.settings.write.tars,
            advance=advance,
            expected_sha256=sha256,
        )
        self.written += written.table["nsamples"]
        return written
