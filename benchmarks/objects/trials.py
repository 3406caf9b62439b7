"""A class list on a domain, with or without examples: the product's own steps, on encodings that are made once."""

import pickle
import random
from functools import cached_property

import numpy as np
import torch

from benchmarks.objects.domains import scorer
from labelmill.models.objects.finder import Finder
from labelmill.models.objects.population import Crowd
from labelmill.models.objects.shortlist import surest_boxes
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.teach import fit_head
from labelmill.tasks.ground.objects.tiles import PILOT_IMAGES, side_of_examples, tiles_for, typical_side
from labelmill.tasks.metrics.objects import Objects


class Trial:
    """`words` is the list. Its figures are those of the images that are no examples."""

    def __init__(self, domain, words, examples=0, draw=0):
        self.domain, self.words, self.draw = domain, words, draw
        self._taught_by = random.Random(draw).sample(domain.images, examples)
        self.images = [image for image in domain.images if image not in self._taught_by]
        self.examples = [self._labelled(image) for image in self._taught_by]
        self.labelled = [self._labelled(image) for image in self.images]
        self.objects = sum(one.objects.counts(len(words)) for one in self.labelled)

    def _labelled(self, image):
        corners, classes, crowds = self.domain.truth[image]
        places = np.array([self.words.index(name) if name in self.words else -1 for name in self.domain.classes])
        objects = Objects(*(field[places[classes] >= 0] for field in (corners.clip(0, 1), places[classes], crowds)))
        return LabelledImage(Sample(image), self.domain.images.index(image), objects, np.ones(len(self.words), bool))

    def _tiles(self):
        if self.examples:
            return tiles_for(side_of_examples(self.examples), self.domain.pixels)
        pilot = [self.domain.encoding(image, 1, self.words).proposals for image in self.images[:PILOT_IMAGES]]
        return tiles_for(typical_side(surest_boxes(pilot)), self.domain.pixels)

    def prepare(self):
        """Find the candidates, unless the scratch folder has them. Returns their file."""
        listed = f"{self.words[0]}-{self.words[-1]}-{len(self.words)}"
        path = self.domain.scratch / f"{listed}-{len(self.examples)}-{self.draw}.pickle"
        if not path.exists():
            finder, tiles, head, held_out = Finder(scorer(), [[word] for word in self.words]), self._tiles(), None, []
            if self.examples:
                encodings = [self.domain.encoding(image, tiles, self.words) for image in self._taught_by]
                head, held_out = fit_head(finder, encodings, self.examples)
            found = [finder(self.domain.encoding(image, tiles, self.words), head) for image in self.images]
            path.write_bytes(pickle.dumps((Crowd.of(found, [one.checksum for one in self.labelled]), held_out, tiles)))
        return path

    @cached_property
    def found(self):
        """The candidates of its images, those of its examples, and the tiles."""
        return pickle.loads(self.prepare().read_bytes())


def prepare(trials):
    torch.set_num_threads(1)
    for trial in trials:
        trial.prepare()


def trials_of(domain):
    """By kind: its own list, parts of it, lists with absent classes, and its own list with examples."""
    absent = random.Random(domain.name).sample(domain.absent, len(domain.absent))
    counts = sum(objects.counts(len(domain.classes)) for objects in domain.truth.values())
    commonest = [domain.classes[kind] for kind in np.argsort(-counts, kind="stable")]
    lists = {
        "names": [domain.classes],
        "parts": [commonest[:1], commonest[1:2], *[commonest[2:7]] * (len(commonest) > 5)],
        "absent": [domain.classes + absent[:10], absent[10:11], absent[11:14], absent[14:22]],
    }
    trials = {kind: [Trial(domain, words) for words in some] for kind, some in lists.items()}
    return trials | {count: [Trial(domain, domain.classes, count, draw) for draw in (1, 2, 3)] for count in (10, 30)}
