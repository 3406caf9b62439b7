"""The whole-dataset step of cleaning: cluster each tag's regions, and then mark those that lie far out."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
from safetensors import numpy as safetensors

from labelmill.models.tags.clusters import TagClusters, cluster_tag
from labelmill.settings.tags import TagSettings
from labelmill.storage import files
from labelmill.storage.cache import Row, read_result, result_digest
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.fit import kept_from_before, note_fitted
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.pipeline.stage import Stage
from labelmill.tasks.run import Run

FIT_CLUSTERS = "Cluster the regions"
_MOST_PER_TAG = 50_000  # more would not move five centres, and would not fit in memory
Regions = tuple[str, list[int], np.ndarray]  # of one image: its id, each region's tag, and their embeddings


def regions_of(row: Row) -> Regions:
    tags = [row["region_tags"][box] for box in row["clustered"] or ()]
    return row["id"], tags, np.frombuffer(row["embeddings"] or b"", np.float16).reshape(len(tags), -1 if tags else 0)


def cluster_regions(images: Iterable[Regions]) -> dict[int, TagClusters]:
    """Cluster each tag's regions, spooled on disk. They are sorted by a hash, so sharding changes nothing."""
    from threadpoolctl import threadpool_limits

    keys, width = bytearray(), 0
    with tempfile.TemporaryFile() as spool, threadpool_limits(1):  # threads would add in varying order
        for name, tags, embeddings in images:
            if tags:
                first, width = int(files.fingerprint(name.encode())[:12], 16) << 12, embeddings.shape[1]
                keys += np.array([(tag, first + place) for place, tag in enumerate(tags)], np.int64).tobytes()
                spool.write(embeddings.tobytes())
        spool.flush()
        tags_and_ranks = np.frombuffer(keys, np.int64).reshape(-1, 2)
        order = np.lexsort(tags_and_ranks.T[::-1])
        distinct, starts = np.unique(tags_and_ranks[order, 0], return_index=True)
        found = {}
        for tag, rows in zip(distinct.tolist(), np.split(order, starts[1:])):
            embeddings = np.empty((min(len(rows), _MOST_PER_TAG), width), np.float16)
            for row, embedding in zip(rows.tolist(), embeddings):
                spool.seek(row * embedding.nbytes)
                spool.readinto(embedding.data)
            found[tag] = cluster_tag(embeddings)
    return {tag: clusters for tag, clusters in found.items() if clusters}


def fit_clusters(run: Run[TagSettings], stages: list[Stage | None], checked: Results) -> str:
    """Cluster the results of `stages`, unless an earlier run's clusters still serve. Returns their file."""
    recipe = files.fingerprint([stage and stage.identity() for stage in stages])
    with run.timed(FIT_CLUSTERS):
        if url := kept_from_before(run, "clusters", recipe):
            return url
        results = [checked[shard] for shard in run.plan.shards]
        url = f"{run.output}/fitted/clusters-{files.fingerprint(sorted(map(result_digest, results)))}.safetensors"
        if files.describe(url) is None:
            run.pool.call(partial(_fit, results, url), FIT_CLUSTERS)
        note_fitted(run, "clusters", recipe, url)
    return url


def _fit(results: list[str], url: str) -> None:
    def images() -> Iterator[Regions]:
        for table in files.prefetch_map(read_result, results, min(4, files.concurrency(url))):
            yield from map(regions_of, table.to_pylist())

    found = cluster_regions(images())
    arrays = {f"{tag}.centres": clusters.centres for tag, clusters in found.items()}
    arrays |= {f"{tag}.limit": np.asarray(clusters.limit) for tag, clusters in found.items()}
    files.write(url, safetensors.save(arrays))


@dataclass
class MarkOutliers(Stage):
    name: ClassVar = "outliers"
    title: ClassVar = "Mark the outliers"
    version: ClassVar = 2
    reads_images: ClassVar = False
    reads: ClassVar = ("region_tags", "clustered", "embeddings")
    columns: ClassVar = [("outlier_scores", pa.list_(pa.float32()))]  # per box: over 1 in its tag's outlying tenth

    clusters: str

    def identity(self) -> object:
        return [self.name, self.version, self.clusters.rpartition("/")[2]]

    def load(self) -> None:
        self._arrays = safetensors.load(files.read(self.clusters))

    def process(self, batch: list[Item]) -> list[Row]:
        return [{"outlier_scores": self._outlier_scores(item.row)} for item in batch]

    def _outlier_scores(self, row: Row) -> list[float | None]:
        found: list[float | None] = [None] * len(row["region_tags"] or ())
        for box, tag, embedding in zip(row["clustered"] or (), *regions_of(row)[1:]):
            if f"{tag}.limit" in self._arrays:
                clusters = TagClusters(self._arrays[f"{tag}.centres"], float(self._arrays[f"{tag}.limit"]))
                found[box] = float(clusters.distances(embedding[None])[0]) / clusters.limit
        return found
