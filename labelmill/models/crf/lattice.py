"""The permutohedral lattice (Adams et al., 2010): a Gaussian filter over position and colour in linear time."""

from typing import NamedTuple

import numpy as np

from labelmill.models.crf.terms import AXIS_HASH, CORNERS, SCALES, STEP_HASH
from labelmill.models.shared.cpu_kernels import inlined, kernel


class Lattice(NamedTuple):
    corners: np.ndarray  # uint32 [pixels, 6]: the vertices around each pixel
    weights: np.ndarray  # float32 [pixels, 6]: barycentric, times the symmetric normalisation
    neighbours: np.ndarray  # uint32 [6, vertices, 2]; vertex 0 stands for a missing one


def build_lattice(image: np.ndarray) -> Lattice:
    """image: uint8 [H, W, 3]."""
    room = 1 << 17
    while True:
        corners, weights, hashes, table = _place_pixels(image, room)
        if len(hashes):
            break
        room *= 4
    lattice = Lattice(corners, weights, _find_neighbours(hashes, table))
    _normalise(lattice)
    return lattice


@kernel
def blur(lattice: Lattice, values: np.ndarray) -> np.ndarray:
    """Spread each vertex's value along the six axes. values: float32 [vertices]."""
    source, target = values.copy(), np.empty_like(values)
    for axis in range(CORNERS):
        neighbours = lattice.neighbours[axis]
        for vertex in range(len(values)):
            around = source[neighbours[vertex, 0]] + source[neighbours[vertex, 1]]
            target[vertex] = source[vertex] + np.float32(0.5) * around
        source, target = target, source
    return source


@inlined
def splat(corners: np.ndarray, weights: np.ndarray, values: np.ndarray, pixel: int, amount: float) -> None:
    for corner in range(CORNERS):
        values[corners[pixel, corner]] += weights[pixel, corner] * amount


@inlined
def gather(corners: np.ndarray, weights: np.ndarray, values: np.ndarray, pixel: int) -> np.float32:
    total = np.float32(0)
    for corner in range(CORNERS):
        total += weights[pixel, corner] * values[corners[pixel, corner]]
    return total


@kernel
def _normalise(lattice: Lattice) -> None:
    corners, weights, neighbours = lattice
    density = np.zeros(neighbours.shape[1], np.float32)
    for pixel in range(len(corners)):
        splat(corners, weights, density, pixel, np.float32(1))
    density = blur(lattice, density)
    for pixel in range(len(corners)):
        scale = np.float32(1) / np.sqrt(gather(corners, weights, density, pixel))
        for corner in range(CORNERS):
            weights[pixel, corner] *= scale


@inlined
def _slot(table: np.ndarray, hashes: np.ndarray, wanted: int) -> np.uint64:
    """Where the open-addressed table holds this hash's vertex, or the empty place for it."""
    last = np.uint64(len(table) - 1)
    slot = (np.uint64(wanted) >> np.uint64(32)) & last
    while hashes[table[slot]] != wanted and table[slot] != 0:
        slot = (slot + np.uint64(1)) & last
    return slot


@kernel
def _place_pixels(image: np.ndarray, room: int) -> tuple[np.ndarray, ...]:
    """Number the vertices around every pixel. No hashes come back if there are more than `room`."""
    height, width, _ = image.shape
    corners = np.empty((height * width, CORNERS), np.uint32)
    weights = np.empty((height * width, CORNERS), np.float32)
    hashes, table = np.zeros(room, np.int64), np.zeros(4 * room, np.uint32)
    row_hashes = np.empty((CORNERS, width), np.int64)
    row_weights = np.empty((CORNERS, width), np.float32)
    count = 1
    for y in range(height):
        if count + CORNERS * width > room:
            return corners, weights, hashes[:0], table
        _enclose_row(image[y], y, row_hashes, row_weights)
        row_corners, pixel_weights = corners[y * width :], weights[y * width :]
        for x in range(width):
            for corner in range(CORNERS):
                slot = _slot(table, hashes, row_hashes[corner, x])
                if table[slot] == 0:
                    table[slot], hashes[count] = count, row_hashes[corner, x]
                    count += 1
                row_corners[x, corner] = table[slot]
                pixel_weights[x, corner] = row_weights[corner, x]
    return corners, weights, hashes[:count], table


@kernel
def _enclose_row(colours: np.ndarray, y: int, hashes: np.ndarray, weights: np.ndarray) -> None:
    """Fill in the simplex of each pixel of a row. Every inner loop runs along the row, so that it vectorises."""
    width = len(colours)
    offset = np.zeros((CORNERS, width), np.float32)  # in units of six lattice steps
    for axis in range(CORNERS - 1, 0, -1):
        scale = SCALES[axis - 1]
        for x in range(width):
            feature = np.float32(colours[x, axis - 3] if axis > 2 else (y if axis == 2 else x)) * scale
            offset[axis, x] = offset[0, x] - np.float32(axis) * feature
            offset[0, x] += feature

    nearest = np.empty((CORNERS, width), np.int32)
    excess = np.zeros(width, np.int32)
    for axis in range(CORNERS):
        for x in range(width):
            rounded = np.floor(offset[axis, x] + np.float32(0.5))
            offset[axis, x] -= rounded
            nearest[axis, x] = np.int32(rounded)
            excess[x] += np.int32(rounded)

    rank = np.zeros((CORNERS, width), np.int32)
    for axis in range(CORNERS):
        for other in range(axis + 1, CORNERS):
            first, second = rank[axis], rank[other]
            for x in range(width):
                smaller = np.int32(offset[axis, x] < offset[other, x])
                first[x] += smaller
                second[x] += 1 - smaller

    ordered = np.empty((CORNERS, width), np.float32)
    hashes[0] = 0
    for axis in range(CORNERS):
        for x in range(width):
            place = rank[axis, x] + excess[x]
            wrap = np.int32(place < 0) - np.int32(place >= CORNERS)
            rank[axis, x] = CORNERS - 1 - place - CORNERS * wrap
            offset[axis, x] -= np.float32(wrap)
            hashes[0, x] += (nearest[axis, x] + wrap) * (CORNERS * AXIS_HASH[axis])
    steps = np.empty((CORNERS, width), np.int64)
    for axis in range(CORNERS):
        for x in range(width):
            place = np.uint32(rank[axis, x])
            ordered[place, x], steps[place, x] = offset[axis, x], STEP_HASH[axis]

    for x in range(width):
        weights[0, x] = np.float32(1) + ordered[0, x] - ordered[CORNERS - 1, x]
    for corner in range(1, CORNERS):
        for x in range(width):
            weights[corner, x] = ordered[corner, x] - ordered[corner - 1, x]
        before, after = hashes[corner - 1], hashes[corner]
        for x in range(width):
            after[x] = before[x] + steps[corner - 1, x]


@kernel
def _find_neighbours(hashes: np.ndarray, table: np.ndarray) -> np.ndarray:
    neighbours = np.zeros((CORNERS, len(hashes), 2), np.uint32)
    for axis in range(CORNERS):
        for vertex in range(1, len(hashes)):
            ahead = table[_slot(table, hashes, hashes[vertex] + STEP_HASH[axis])]
            neighbours[axis, vertex, 0] = ahead
            neighbours[axis, ahead, 1] = vertex
        neighbours[axis, 0] = 0
    return neighbours
