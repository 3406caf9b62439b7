"""Row-wise kernels around a CPU's matrix products. Each is one pass, where torch would make several."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inlined = numba.njit(inline="always")


def raw(tensor: Tensor) -> np.ndarray:
    """A tensor as an array for the kernels. numba has no bfloat16, so that is passed as its bits."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@intrinsic
def _reinterpret(context: Any, value: Any) -> Any:
    """int32 as float32, or the other way."""
    other = numba.float32 if value == numba.int32 else numba.int32
    return other(value), lambda target, builder, _, given: builder.bitcast(given[0], target.get_value_type(other))


@intrinsic
def _is_bits(context: Any, row: Any) -> Any:
    """Whether a row is bfloat16. It is known when a kernel is compiled, and so costs nothing."""
    return numba.boolean(row), lambda target, *_: target.get_constant(numba.boolean, row.dtype == numba.uint16)


@inlined
def _load(row: np.ndarray, place: int) -> np.float32:
    return _reinterpret(np.int32(np.int32(row[place]) << 16)) if _is_bits(row) else np.float32(row[place])


@inlined
def _store(row: np.ndarray, place: int, value: np.float32) -> None:
    if _is_bits(row):
        row[place] = np.int32(_reinterpret(value) + 0x8000) >> 16
    else:
        row[place] = value


@inlined
def _ordered(bits: np.int32) -> np.int32:
    """Floats' bits as integers in the floats' order, and back. numba vectorises only an integer maximum."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inlined
def _extremes(row: np.ndarray) -> tuple[np.float32, np.float32]:
    low, high = np.int32(2**31 - 1), np.int32(-(2**31))
    for place in range(len(row)):
        bits = _ordered(_reinterpret(_load(row, place)))
        low, high = min(low, bits), max(high, bits)
    return _reinterpret(_ordered(low)), _reinterpret(_ordered(high))


@kernel
def quantise(values: np.ndarray, levels: np.ndarray, frames: np.ndarray) -> None:
    """Spread each row of values [M, K] over int8 `levels`. `frames` [M, 2] gets its step, and the value of level 0."""
    for number in range(len(values)):
        row, target = values[number], levels[number]
        low, high = _extremes(row)
        step, middle = max(high - low, np.float32(1e-20)) / np.float32(254), (high + low) / np.float32(2)
        frames[number, 0], frames[number, 1] = step, middle
        per_unit = np.float32(1) / step
        for place in range(len(row)):
            target[place] = np.int32(np.rint((_load(row, place) - middle) * per_unit))


@kernel
def rescale(products: np.ndarray, frames: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """From int32 products [M, N] to a linear layer's output. columns: [3, N], each weight row's step, sum and bias."""
    steps, sums, biases = columns[0], columns[1], columns[2]
    for number in range(len(products)):
        row, target, step, middle = products[number], out[number], frames[number, 0], frames[number, 1]
        for place in range(len(row)):
            _store(target, place, np.float32(row[place]) * step * steps[place] + middle * sums[place] + biases[place])


@inlined
def _power_of_two(exponent: np.float32) -> np.float32:
    """For exponents of 0 and less, to a thousandth."""
    exponent = max(exponent, np.float32(-60))
    whole = np.floor(exponent)
    rest = exponent - whole
    power = np.float32(1) + rest * (np.float32(0.69583) + rest * (np.float32(0.22607) + rest * np.float32(0.07802)))
    return _reinterpret(np.int32(_reinterpret(power) + np.int32(np.int32(whole) << 23)))


@kernel
def exponentiate(logits: np.ndarray, scale: np.float32, totals: np.ndarray) -> None:
    """The softmax of each row of scaled logits [M, N] in place, but for the division by its total [M]."""
    scale *= np.float32(1.442695)
    for number in range(len(logits)):
        row, total = logits[number], np.float32(0)
        shift = _extremes(row)[1] * scale
        for place in range(len(row)):
            weight = _power_of_two(_load(row, place) * scale - shift)
            total += weight
            _store(row, place, weight)
        totals[number] = total
