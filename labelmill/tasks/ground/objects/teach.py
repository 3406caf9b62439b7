"""The step that fits a head to the examples, and finds each example's candidates with a head that has not seen it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from safetensors import numpy as safetensors

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.objects.candidates import Candidates
from labelmill.settings.ground import GroundSettings
from labelmill.storage import files, images
from labelmill.storage.samples import fetch
from labelmill.tasks.ground.objects.examples import Examples, LabelledImage
from labelmill.tasks.ground.objects.find import FindObjects
from labelmill.tasks.run import Run

if TYPE_CHECKING:
    from labelmill.models.objects.encoder import Encoding
    from labelmill.models.objects.finder import Finder
    from labelmill.models.objects.head import Head
    from labelmill.models.objects.teaching import Taught

LEARN = "Learn from the examples"
_VERSION = 1  # raise it when the same examples would teach another head
_MOST_TILES_HELD = 500  # the examples' encodings are held in memory, at 3 MB for a tile


def most_examples(tiles: int) -> int:
    return _MOST_TILES_HELD // tiles**2


def learn_from_examples(run: Run[GroundSettings], stage: FindObjects, examples: Examples) -> FindObjects:
    """The stage, with the head that the examples teach."""
    used = examples.images[: most_examples(stage.tiles)]
    if len(used) < len(examples.images):
        run.note(f"The fit uses a random {len(used):,} of the {len(examples.images):,} examples.")
    url = f"{run.output}/fitted/head-{files.fingerprint([_VERSION, stage.identity(), examples.digest()])}.safetensors"
    with run.timed(LEARN):
        if files.describe(url) is None and (failure := run.pool.call(partial(_learn, stage, used, url), LEARN)):
            raise LabelmillError(failure)
    run.fitted["head"] = url.removeprefix(f"{run.output}/")
    return replace(stage, head=url)


def held_out_candidates(head: str) -> list[Candidates]:
    """Those of the first examples, as many as the head was fitted on."""
    arrays = safetensors.load(files.read(head))
    count = sum(name.startswith("held_out.") for name in arrays)
    return [Candidates.from_bytes(arrays[f"held_out.{number}"].tobytes()) for number in range(count)]


def fit_head(
    finder: Finder, encodings: Sequence[Encoding], examples: Sequence[LabelledImage]
) -> tuple[Head, list[Candidates]]:
    """The head, and each example's held-out candidates."""
    taught = taught_by(encodings, examples)
    return taught.head, list(map(finder, encodings, taught.held_out()))


def taught_by(encodings: Sequence[Encoding], examples: Sequence[LabelledImage]) -> Taught:
    from labelmill.models.objects.teaching import Lesson, teach

    return teach([Lesson.of(encoding, *one.objects, one.known) for encoding, one in zip(encodings, examples)])


def _learn(stage: FindObjects, examples: list[LabelledImage], url: str) -> str | None:
    """Returns what is wrong, if an example cannot be read."""
    from labelmill.models.shared.device import every_core

    with every_core():
        encoder, finder = stage.networks.load(stage.tiles)
        encodings = []
        for example in examples:
            try:
                picture = images.decode_for(fetch(example.sample, example.checksum), encoder.side).picture
            except BadSample as failure:
                return f"A worker cannot read the example {example.sample.url}: {failure}."
            encodings += encoder([encoder.views(picture)], finder.prompts)
        head, held_out = fit_head(finder, encodings, examples)
    arrays = {name: tensor.contiguous().cpu().numpy() for name, tensor in head.tensors().items()}
    arrays |= {f"held_out.{number}": np.frombuffer(one.to_bytes(), np.uint8) for number, one in enumerate(held_out)}
    files.write(url, safetensors.save(arrays))
    return None
