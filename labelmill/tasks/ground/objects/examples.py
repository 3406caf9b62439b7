"""Read and check the images that a person has labelled."""

import difflib
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelmill.errors import BadSample, LabelmillError
from labelmill.settings.ground import GroundSettings
from labelmill.storage import files
from labelmill.storage.samples import Sample, fetch, from_table
from labelmill.storage.sources.examples import Example, frame_of, load_image, sample_of
from labelmill.storage.sources.options import ReadOptions
from labelmill.storage.sources.sidecars import spelling
from labelmill.storage.sources.tables import file_locator
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.metrics.objects import Objects
from labelmill.tasks.run import Run
from labelmill.tasks.train.examples import count_names, list_examples

_OVERHANG = 0.05  # of the image's side: labelling tools let a box reach a little past the edge


class LabelledImage(NamedTuple):
    sample: Sample
    checksum: int
    objects: Objects  # corners are fractions
    known: np.ndarray  # per class, whether all its objects in this image are labelled
    chosen: bool = False  # for what it would teach, and not at random


class Examples(NamedTuple):
    images: list[LabelledImage]  # in an order that depends on their content alone
    classes: list[ListedClass]
    by_hand: bool  # whether a person labelled them, and not a run of labelmill

    def digest(self) -> str:
        return files.fingerprint(
            [(one.checksum, one.chosen, [part.tolist() for part in (*one.objects, one.known)]) for one in self.images]
        )


def read_examples(run: Run[GroundSettings], classes: list[ListedClass] | None, source: pa.Table) -> Examples:
    """Without `classes`, the examples' own are the list. `source` has the run's samples."""
    settings = run.settings
    url = files.absolute(str(settings.examples.path))
    beside = file_locator(files.parent(url))

    def elsewhere(name: str) -> Sample:
        named = from_table(source.filter(pc.field("id") == name.replace("\\", "/")))
        return found if (found := beside(name)).size >= 0 or not named else named[0]

    folder, encoding = settings.examples.images, settings.read.encoding
    options = ReadOptions(images=folder, encoding=encoding, scratch=run.scratch, elsewhere=elsewhere)
    part, table, rejects = list_examples(url, options)
    if rejects:
        name, reason = rejects[0]
        advice = "If its images lie elsewhere, set examples.images to their folder."
        raise LabelmillError(f"{url}: {len(rejects):,} of the examples cannot be used. {name}: {reason}. {advice}")
    if part.phrases:
        raise LabelmillError(f"{url} has boxes only for what its captions name. Examples must be fully labelled.")
    if not (boxed := count_names(table, "regions")):
        unfinished = "" if len(table) else " In `labelmill annotate`, an image counts once it is marked as done."
        raise LabelmillError(f"{url} has no object with a box, so there is nothing to learn from it.{unfinished}")
    if part.skipped_boxes:
        run.note(f"Left out {part.skipped_boxes:,} boxes of {url}, which have no area or no image.")
    classes = classes or list(map(ListedClass.named, part.classes))
    indices = {spelling(one.name): index for index, one in enumerate(classes)}
    indices = {name: indices[key] for name in part.classes if (key := spelling(name)) in indices}
    indices |= {one.name: index for index, one in enumerate(classes) if one.name in part.classes}
    if unlisted := sorted(boxed.keys() - indices.keys()):
        close = difflib.get_close_matches(unlisted[0], [one.name for one in classes], n=1)
        advice = f"Is {unlisted[0]!r} meant to be {close[0]!r}?" if close else "Add them, as decoys if unwanted."
        raise LabelmillError(f"{url} has boxes of classes that the list lacks: {', '.join(unlisted[:10])}. {advice}")

    def checked(example: Example) -> LabelledImage:
        try:
            return _labelled_image(example, indices, len(classes))._replace(chosen=example["id"] in part.chosen)
        except BadSample as failure:
            raise LabelmillError(f"{url}, {example['id']}: {failure}.") from None

    found = files.prefetch_map(checked, table.to_pylist(), max(4, files.concurrency(url)))
    distinct = {(one.checksum, one.sample.size): one for one in found}
    return Examples([distinct[key] for key in sorted(distinct)], classes, part.version is None)


def _labelled_image(example: Example, indices: dict[str, int], classes: int) -> LabelledImage:
    sample, regions = sample_of(example), example["regions"]
    width, height = frame_of(example, load_image(example, side=64).size)
    objects = Objects.of([(one["box"], indices[one["name"]], one["crowd"]) for one in regions])
    corners = objects.corners / ([width, height] * 2)
    inside = corners.clip(0, 1)
    for region, given, clipped in zip(regions, corners, inside):
        if abs(given - clipped).max() > _OVERHANG or (clipped[2:] <= clipped[:2]).any():
            box = ", ".join(f"{edge:g}" for edge in region["box"])
            raise BadSample(
                f"the box of a {region['name']!r}, with corners {box}, lies outside its {width}x{height} image"
            )
    if len(regions) and objects.corners.max() <= 2:
        raise BadSample("its boxes are in fractions of the image, and must be in pixels")
    complete = indices.keys() if example["absent"] is None else {*example["absent"], *(one["name"] for one in regions)}
    known = np.isin(range(classes), [indices.get(name, -1) for name in complete - set(example["partial"] or ())])
    return LabelledImage(sample, zlib.crc32(fetch(sample)), objects._replace(corners=inside), known)
