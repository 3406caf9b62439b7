"""Whether objects are so small that images must also be seen in tiles."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import numpy as np

from labelmill.errors import BadSample
from labelmill.settings.ground import GroundSettings
from labelmill.storage import files, images
from labelmill.storage.samples import Sample, fetch
from labelmill.tasks.ground.objects.examples import Examples, LabelledImage
from labelmill.tasks.ground.objects.find import Networks
from labelmill.tasks.pipeline.fit import earlier_fit, sample_of_plan
from labelmill.tasks.run import Run

CHOOSE_TILES = "Choose the tiles"
PILOT_IMAGES = 24
_SMALL, _TINY = 0.12, 0.04  # of the image's side: objects under these call for two tiles a side, and for three
_TILE_PIXELS = 350  # a smaller tile shows nothing that the whole image does not


def choose_tiles(run: Run[GroundSettings], networks: Networks, examples: Examples | None) -> int:
    """How many along each side. The choice is kept when images are added."""
    if tiles := run.settings.grounder.tiles:
        return tiles
    recipe = files.fingerprint([asdict(networks), examples and examples.digest()])
    if (before := earlier_fit(run, "tiles")) and before["recipe"] == recipe:
        tiles = before["tiles"]
    else:
        with run.timed(CHOOSE_TILES):
            tiles = _fitting_tiles(run, networks, examples)
    run.fitted["tiles"] = {"tiles": tiles, "recipe": recipe}
    if tiles > 1:
        run.note(f"The objects are small, so each image is also seen in {tiles**2} tiles. grounder.tiles=1 is quicker.")
    return tiles


def tiles_for(object_side: float, image_pixels: float) -> int:
    return int(max(1, min(1 + (object_side < _SMALL) + (object_side < _TINY), image_pixels // _TILE_PIXELS)))


def typical_side(corners: np.ndarray, quantile: float = 0.5) -> float:
    return float(np.quantile(np.sqrt((corners[:, 2:] - corners[:, :2]).prod(1)), quantile)) if len(corners) else 1


def side_of_examples(examples: list[LabelledImage]) -> float:
    """That of the smaller objects: a third of them are worth the tiles."""
    return typical_side(np.vstack([one.objects.corners[~one.objects.crowds] for one in examples]), 1 / 3)


def _fitting_tiles(run: Run[GroundSettings], networks: Networks, examples: Examples | None) -> int:
    samples = [sample for _, sample in sample_of_plan(run.plan, PILOT_IMAGES)]
    pixels = float(np.median([max(one.size) for one in _decoded(samples, 64)] or 0))
    if pixels < 2 * _TILE_PIXELS:
        return 1
    if examples:
        return tiles_for(side_of_examples(examples.images), pixels)
    return tiles_for(typical_side(run.pool.call(partial(_surest_boxes, networks, samples), CHOOSE_TILES)), pixels)


def _decoded(samples: list[Sample], side: int) -> Iterator[images.Decoded]:
    for sample in samples:
        with suppress(BadSample):  # the stage will say why
            yield images.decode_for(fetch(sample), side)


def _surest_boxes(networks: Networks, samples: list[Sample]) -> np.ndarray:
    from labelmill.models.objects.shortlist import surest_boxes

    proposer, prompts = networks.proposer(), [prompt for own in networks.prompts for prompt in own]
    pictures = (proposer.resize(image.picture) for image in _decoded(samples, proposer.side))
    return surest_boxes([proposer.propose([picture], prompts)[0] for picture in pictures])
