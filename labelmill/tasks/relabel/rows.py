"""How the relabelling stages keep tensors in Parquet columns, and read them back."""

import zlib
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from labelmill.storage.cache import Row

if TYPE_CHECKING:
    from torch import Tensor

SHORTLIST = pa.struct([("classes", pa.list_(pa.int32())), ("values", pa.binary())])


def coverages(row: Row) -> "Tensor":
    """uint8 [R, GRID, GRID]."""
    import torch

    from labelmill.models.pooling import GRID

    return torch.from_numpy(np.frombuffer(row["coverages"], np.uint8).reshape(-1, GRID, GRID).copy())


def features(row: Row) -> "Tensor":
    """float16 [1 + R, 1 + views, D]: the whole image first, and the view with every patch first."""
    import torch

    return torch.from_numpy(np.frombuffer(row["features"], np.float16).reshape(row["feature_shape"]).copy())


def shortlist(values: "Tensor", original: int, length: int) -> Row:
    """Of scores [N, C], the columns of the original class and of the `length` best."""
    best = values.amax(0).topk(min(length, values.shape[1])).indices.tolist()
    classes = sorted({original, *best})
    return {"classes": classes, "values": values[:, classes].half().numpy().tobytes()}


def unshortlist(stored: Row, classes: int) -> "Tensor":
    import torch

    from labelmill.models.evidence import NO_EVIDENCE

    values = np.frombuffer(stored["values"], np.float16).reshape(-1, len(stored["classes"]))
    dense = torch.full((len(values), classes), NO_EVIDENCE)
    dense[:, stored["classes"]] = torch.from_numpy(values.astype(np.float32))
    return dense


def fold_of(sample_id: str) -> int:
    """Taken modulo the number of folds. An image stays in its fold however the dataset grows."""
    return zlib.crc32(sample_id.encode())
