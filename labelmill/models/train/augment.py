"""Augmentations for models that label the whole image. All chance comes from the generator that is passed in."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

Box = tuple[float, float, float, float]


def random_crop(image: Image.Image, side: int, least: float, random: Generator) -> tuple[Image.Image, Box]:
    """A square crop of at least `least` of the area, perhaps mirrored; and where it was, in fractions."""
    fraction = random.uniform(least, 1)
    aspect = math.exp(random.uniform(-1, 1) * math.log(4 / 3)) * image.height / image.width
    width, height = min(1, math.sqrt(fraction * aspect)), min(1, math.sqrt(fraction / aspect))
    left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    box = (left, top, min(1, left + width), min(1, top + height))
    pixels = (box[0] * image.width, box[1] * image.height, box[2] * image.width, box[3] * image.height)
    crop = image.resize((side, side), Image.Resampling.BICUBIC, pixels, reducing_gap=2)
    return (ImageOps.mirror(crop) if random.random() < 0.5 else crop), box


def disturb(image: Image.Image, random: Generator) -> Image.Image:
    """RAM's RandAugment: two of ten operations, each at even odds. At its magnitude, three of the ten do nothing."""
    for operation in random.integers(20, size=2):
        sign, matrix = random.choice([-1, 1]), np.eye(2, 3).ravel()
        if operation < 2:
            image = ImageOps.equalize(image) if operation else ImageOps.autocontrast(image)
        elif operation == 2:
            image = image.rotate(15 * int(sign), Image.Resampling.BILINEAR, fillcolor="grey")
        elif operation < 7:
            place, amount = ((1, 0.15), (3, 0.15), (2, 5), (5, 5))[operation - 3]
            matrix[place] = sign * amount
            image = image.transform(
                image.size, Image.Transform.AFFINE, matrix.tolist(), Image.Resampling.BILINEAR, fillcolor="grey"
            )
    return image
