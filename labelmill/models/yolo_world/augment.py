"""Mosaic, the other augmentations, and the online vocabulary."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

GREY = 114
_RARE = 0.01
_HSV_GAINS = np.array([0.015, 0.7, 0.4])


class Scene(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3]
    boxes: np.ndarray  # float [N, 4]
    texts: np.ndarray  # int [N]
    masks: np.ndarray | None = None  # uint8 [N, H / 4, W / 4], from 0 to 255


def compose(scenes: Sequence[Scene], side: int, zoom: float, random: Generator) -> Scene:
    """Four scenes meet at a random corner, or one lies in the middle; the whole is scaled, shifted and cut to `side`.

    Each scene is warped straight into its part of the result, so the mosaic's large canvas is never made.
    """
    scale = random.uniform(1 - zoom, 1 + zoom)
    corner = side * (random.uniform(0.4, 0.6, 2) + (scale * random.uniform(-0.5, 0.5, 2) if len(scenes) > 1 else 0))
    pixels = np.full((side, side, 3), GREY, np.uint8)
    boxes, texts, masks = [], [], []
    for scene, before in zip(scenes, [(1, 1), (0, 1), (1, 0), (0, 0)] if len(scenes) > 1 else [(0.5, 0.5)]):
        size = np.array(scene.pixels.shape[1::-1]) * scale
        origin = corner - size * before
        low, high = (np.clip(edge, 0, side).round().astype(int) for edge in (origin, origin + size))
        if (high > low).all():
            part = _warp(scene.pixels, origin - low, size, high - low, cv2.BORDER_REPLICATE)
            pixels[low[1] : high[1], low[0] : high[0]] = part
        moved = scene.boxes * scale + np.tile(origin, 2)
        cut = moved.clip(np.tile(low, 2), np.tile(high, 2))
        kept = _survives(moved[:, 2:] - moved[:, :2], cut[:, 2:] - cut[:, :2])
        boxes.append(cut[kept])
        texts.append(scene.texts[kept])
        for mask in scene.masks[kept] if scene.masks is not None else ():
            masks.append(_warp(mask, origin / 4, size / 4, np.array([side // 4] * 2), cv2.BORDER_CONSTANT))
    stacked = None if scenes[0].masks is None else np.array(masks, np.uint8).reshape(-1, side // 4, side // 4)
    return Scene(pixels, np.concatenate(boxes), np.concatenate(texts), stacked)


def _warp(pixels: np.ndarray, origin: np.ndarray, size: np.ndarray, canvas: np.ndarray, border: int) -> np.ndarray:
    scale = size / pixels.shape[1::-1]
    shift = origin + (scale - 1) / 2  # OpenCV counts from the first pixel's centre, and boxes from its corner
    return cv2.warpAffine(pixels, np.column_stack([np.diag(scale), shift]), canvas.tolist(), borderMode=border)


def _survives(whole: np.ndarray, cut: np.ndarray) -> np.ndarray:
    return (cut.min(1) >= 2) & (cut.prod(1) >= 0.1 * whole.prod(1)) & (cut.max(1) <= 100 * cut.min(1))


def blend(first: Scene, second: Scene, random: Generator) -> Scene:
    """MixUp."""
    fraction = random.beta(32, 32)
    boxes, texts, masks = (None if a is None else np.concatenate([a, b]) for a, b in zip(first[1:], second[1:]))
    return Scene(cv2.addWeighted(first.pixels, fraction, second.pixels, 1 - fraction, 0), boxes, texts, masks)  # type: ignore[arg-type]


def recolour(pixels: np.ndarray, random: Generator) -> np.ndarray:
    blur, median, grey, equalise = random.random(4) < _RARE
    kernel = int(random.choice([3, 5, 7]))
    pixels = cv2.blur(pixels, (kernel, kernel)) if blur else pixels
    pixels = cv2.medianBlur(pixels, kernel) if median else pixels
    pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) if grey else pixels
    if equalise:
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
        lab[..., 0] = cv2.createCLAHE(random.uniform(1, 4)).apply(lab[..., 0])
        pixels = cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
    table = np.arange(256)[:, None] * (1 + _HSV_GAINS * random.uniform(-1, 1, 3))
    table[:, 0] %= 180
    shifted = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB)


def mirror(scene: Scene) -> Scene:
    boxes = scene.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (scene.pixels.shape[1], 0) * 2
    return Scene(cv2.flip(scene.pixels, 1), boxes, scene.texts, None if scene.masks is None else scene.masks[..., ::-1])


def online_vocabulary(
    scene: Scene, negatives: Sequence[np.ndarray], size: int, blank: int, random: Generator
) -> tuple[Scene, np.ndarray]:
    """`size` texts in random order: those with a box, then some of each pool of `negatives` in turn, then blanks.

    The scene that is returned numbers its texts by their places in that vocabulary.
    """
    drawn = np.concatenate([random.permutation(pool) for pool in (np.unique(scene.texts), *negatives)])
    distinct = drawn[np.sort(np.unique(drawn, return_index=True)[1])][:size]
    vocabulary = random.permutation(np.pad(distinct, (0, size - len(distinct)), constant_values=blank)).astype(int)
    kept, places = (scene.texts[:, None] == vocabulary).nonzero()
    kept_masks = None if scene.masks is None else scene.masks[kept]
    return Scene(scene.pixels, scene.boxes[kept], places, kept_masks), vocabulary
