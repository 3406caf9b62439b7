"""The stage that finds objects with MaskCut, and pools the backbone's features under each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.relabel.cuts import CutRecipe, Pass, passes_of
from labelmill.storage import masks
from labelmill.storage.cache import Row
from labelmill.storage.images import square
from labelmill.storage.samples import Sample
from labelmill.tasks.cluster.shard_model import Item
from labelmill.tasks.pipeline.stage import Stage, placement


@dataclass
class FindRegions(Stage):
    name: ClassVar = "regions"
    title: ClassVar = "Find objects"
    columns: ClassVar = [
        ("masks", pa.list_(pa.string())),  # run-length counts at the image's own size
        ("coverages", pa.binary()),
        ("features", pa.binary()),
        ("feature_shape", pa.list_(pa.int32())),
    ]

    cuts: list[CutRecipe]
    features: Pass
    views: int
    precision: str

    def load(self) -> None:
        from labelmill.models.relabel.proposals import Proposer
        from labelmill.models.shared.backbone import Backbone

        passes = passes_of(self.cuts, self.features)
        backbones = {one: Backbone(str(one.folder()), placement(self.precision)) for one in dict(passes)}
        self._propose, self._sides = Proposer(backbones, self.cuts, self.features, self.views), {s for _, s in passes}

    def side(self) -> int:
        return max(self._sides)

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> dict[int, np.ndarray]:
        return {side: square(image, side, Image.Resampling.LANCZOS) for side in self._sides}

    def process(self, batch: list[Item]) -> Sequence[Any]:
        pictures = {side: [item.prepared[side] for item in batch] for side in self._sides}
        return self._propose(pictures, [item.row["checksum"] for item in batch])

    def finish(self, item: Item, result: Any) -> Row:
        size, coverages = (item.row["width"], item.row["height"]), result.coverages.numpy()
        encoded = ((n, masks.encode(mask.numpy(), size)) for n, mask in enumerate(result.masks) if coverages[n].any())
        kept = {rle["counts"]: place for place, rle in encoded if masks.area(rle)}  # equal masks count once
        features = result.features.numpy()[[0, *(1 + place for place in kept.values())]]
        row = {"masks": list(kept), "coverages": coverages[list(kept.values())].tobytes()}
        return row | {"features": features.tobytes(), "feature_shape": list(features.shape)}
