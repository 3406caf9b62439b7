"""How the relabelling stages keep tensors in Parquet columns, and read them back."""

import zlib
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from labelmill.storage.cache import Row
from labelmill.tasks.cluster.shard_model import Item

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_SHORTLIST_LENGTH = 40
SHORTLIST = pa.struct([("classes", pa.list_(pa.int32())), ("values", pa.binary())])


def coverages(row: Row) -> Tensor:
    """How much of each grid cell each mask covers: uint8 [R, GRID, GRID]."""
    import torch

    from labelmill.models.shared.pooling import GRID

    return torch.from_numpy(np.frombuffer(row["coverages"], np.uint8).reshape(-1, GRID, GRID).copy())


def features(row: Row) -> Tensor:
    """float16 [1 + R, 1 + views, D]: the whole image first, and the view with every patch first."""
    import torch

    return torch.from_numpy(np.frombuffer(row["features"], np.float16).reshape(row["feature_shape"]).copy())


def shortlist(values: Tensor, original: int) -> Row:
    """Of scores [N, C], the columns of the original class and of the best few."""
    best = values.amax(0).topk(min(_SHORTLIST_LENGTH, values.shape[1])).indices.tolist()
    classes = sorted({original, *best})
    return {"classes": classes, "values": values[:, classes].half().numpy().tobytes()}


def unshortlist(stored: Row, classes: int) -> Tensor:
    import torch

    from labelmill.models.relabel.evidence import NO_EVIDENCE

    values = np.frombuffer(stored["values"], np.float16).reshape(-1, len(stored["classes"]))
    dense = torch.full((len(values), classes), NO_EVIDENCE)
    dense[:, stored["classes"]] = torch.from_numpy(values.astype(np.float32))
    return dense


def fold_of(sample_id: str) -> int:
    """An image's fold, modulo the number of folds. It stays the same however the dataset grows."""
    return zlib.crc32(sample_id.encode())


def batch_coverages(batch: list[Item], device: torch.device) -> Tensor:
    from labelmill.models.shared.device import padded

    return padded([coverages(item.row) for item in batch], device)
