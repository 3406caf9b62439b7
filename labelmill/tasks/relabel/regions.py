"""The stage that finds objects with MaskCut, and pools the backbone's features under each."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from labelmill.models.weights import Weights
from labelmill.storage import files, masks
from labelmill.storage.cache import Row
from labelmill.storage.samples import Sample
from labelmill.tasks.relabel.rows import half_bytes
from labelmill.tasks.stage import Item, Stage, placement, square

_PATCH_DROP = 0.25


class Pass(NamedTuple):
    """One run of a backbone over the image. Settings that share it share its cost."""

    weights: Weights
    size: int


class CutRecipe(NamedTuple):
    source: Pass
    feature: str
    tau: float
    n: int
    crf: bool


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

    @property
    def _passes(self) -> list[Pass]:
        return list(dict.fromkeys([*(cut.source for cut in self.cuts), self.features]))

    def load(self) -> None:
        from labelmill.models.backbone import Backbone

        needed = {source.weights for source in self._passes}
        self._backbones = {weights: Backbone(str(weights.folder()), *placement(self.precision)) for weights in needed}

    def prepare(self, sample: Sample, row: Row, image: Image.Image | None) -> dict[int, np.ndarray]:
        return {size: square(image, size, Image.Resampling.LANCZOS) for size in {size for _, size in self._passes}}

    def process(self, batch: list[Item]) -> list[Row]:
        import torch

        from labelmill.models.maskcut import maskcut

        cuts = {}
        for source in self._passes:
            features = self._backbones[source.weights]([item.prepared[source.size] for item in batch])
            for cut in self.cuts:
                if cut.source == source:
                    cuts[cut] = maskcut(features[cut.feature], cut.tau, cut.n).cpu()
            if source == self.features:
                tokens = features["tokens"]

        def describe(number: int) -> Row:
            return self._describe(batch[number], {cut: found[number] for cut, found in cuts.items()}, tokens[number])

        return list(files.ahead(describe, range(len(batch)), torch.get_num_threads()))

    def _describe(self, item: Item, cuts: dict[CutRecipe, Any], tokens: Any) -> Row:
        import torch

        from labelmill.models import pooling
        from labelmill.models.proposals import pixel_masks

        found: list[np.ndarray] = []
        for source in dict.fromkeys(cut.source for cut in cuts):
            shared = [cut for cut in cuts if cut.source == source]
            refined = [cut.crf for cut in shared for _ in range(cut.n)]
            found += pixel_masks(item.prepared[source.size], torch.cat([cuts[cut] for cut in shared]), refined)
        encoded = [(mask, masks.encode(mask, (item.row["width"], item.row["height"]))) for mask in found]
        kept = {rle["counts"]: mask for mask, rle in encoded if masks.area(rle)}  # equal masks count once
        coverages = pooling.coverage(list(kept.values()))
        weights = pooling.cell_weights(pooling.with_whole_image(coverages).to(tokens.device), *tokens.shape[:2])
        views = pooling.drop_patches(weights, self.views, _PATCH_DROP, seed=item.row["checksum"])
        pooled = pooling.pool(views, tokens.flatten(0, 1))
        return {
            "masks": list(kept),
            "coverages": coverages.numpy().tobytes(),
            "features": half_bytes(pooled),
            "feature_shape": list(pooled.shape),
        }
