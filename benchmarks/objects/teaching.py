"""What the annotation page's order and answers are worth, with the truth standing in for the user.

    python -m benchmarks.objects.teaching order|corrections|intervals DOMAIN DIR [--images N] [--tiles N]

DIR keeps the encodings. Each draw offers a random 70% of the images.
"""

import argparse
import random
from functools import cache
from itertools import islice

import numpy as np

from benchmarks.objects.domains import MODELS, Domain, scorer
from labelmill.models.objects.choosing import sightings_of, teaching_order
from labelmill.models.objects.finder import Finder
from labelmill.models.objects.naming import Naming
from labelmill.models.objects.population import Crowd
from labelmill.models.shared.calibration import nearest_calibration
from labelmill.storage.answers import Answer, Answers, ImageRef
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.live import LiveFit
from labelmill.tasks.ground.objects.scoring import Scoring
from labelmill.tasks.metrics.objects import IGNORED, RIGHT, RIGHT_IOU, WRONG
from labelmill.tasks.review.draws import Lottery
from labelmill.tasks.review.precision import measure_precision


class Bench:
    """Images are numbers here."""

    def __init__(self, domain, tiles):
        self.domain, self.tiles, self.every = domain, tiles, range(len(domain.images))
        self.classes = list(map(ListedClass.named, domain.classes))
        self.finder = Finder(scorer(), [one.prompts for one in self.classes])
        self.truth = [
            domain.truth[name]._replace(corners=domain.truth[name].corners.clip(0, 1)) for name in domain.images
        ]
        self.by_name = cache(lambda number: self.finder(self.encoding(number)))

    def encoding(self, number):
        return self.domain.encoding(self.domain.images[number], self.tiles, self.domain.classes)

    def crowd(self, numbers, head=None):
        return Crowd.of(
            [self.finder(self.encoding(one), head) if head else self.by_name(one) for one in numbers], numbers
        )

    def trial(self, offered):
        """The fit by the names alone, and the order in which the page would show the images, chosen or not."""
        names = Naming.fit(
            nearest_calibration("ground-captions", MODELS).weights, crowd := self.crowd(offered), len(self.classes)
        )
        order = teaching_order(sightings_of(crowd, names), len(offered))
        fit = LiveFit.without_examples(Scoring(names, None), self.classes)
        return fit, ((offered[number], chosen) for number, chosen in order)

    def offered(self, draw):
        return random.Random(draw).sample(self.every, int(0.7 * len(self.every)))

    def taught(self, fit, numbers, chosen=()):
        examples = [
            LabelledImage(Sample(""), one, self.truth[one], np.ones(len(self.classes), bool), one in chosen)
            for one in numbers
        ]
        return [*fit.renewed(self.finder, self.classes, list(map(self.encoding, numbers)), examples)][-1]

    def matched(self, fit, numbers):
        for number, found in zip(numbers, fit.boxes(self.crowd(numbers, fit.head))):
            yield found, self.truth[number], self.truth[number].match(found.corners, found.classes)

    def f1(self, fit, numbers):
        counts = [
            ((own == RIGHT).sum(), (own != IGNORED).sum() + (~true.crowds).sum())
            for _, true, own in self.matched(fit, numbers)
        ]
        return 2 * np.divide(*np.sum(counts, 0))


def order(bench, draws):
    """The F1 on the images that are in none of the three sets of examples."""
    rows = []
    for draw in draws:
        fit, shown = bench.trial(offered := bench.offered(draw))
        sets = [[*dict(islice(shown, 10))], offered[:10], offered[:20]]
        others = [one for one in bench.every if one not in sets[0] + sets[2]]
        fits = [bench.taught(fit, sets[0], sets[0]), *(bench.taught(fit, numbers) for numbers in sets[1:])]
        rows.append([*(bench.f1(one, others) for one in fits), fits[0].quality["f1"][1]])
        print(
            "10 chosen {:.3f}, 10 random {:.3f}, 20 random {:.3f}; the page's estimate {:.3f}".format(*rows[-1]),
            flush=True,
        )
    print("Means:", np.mean(rows, 0).round(3))


def corrections(bench, draws):
    """In the 10th to the 25th image. Moving or renaming a box onto a missed object is one correction."""
    for draw in draws:
        fit, shown = bench.trial(bench.offered(draw))
        order, made, objects = dict(islice(shown, 25)), 0, 0
        shown, chosen = [*order], [*filter(order.get, order)]
        for place in range(9, 25):
            [(found, true, outcomes)] = bench.matched(bench.taught(fit, shown[:place], chosen), [shown[place]])
            overlaps, same = true.overlaps(found.corners), found.classes[:, None] == true.classes
            missed = ~true.crowds
            for box in np.flatnonzero(outcomes == RIGHT):
                missed[(overlaps[box] * same[box] * missed).argmax()] = False
            for box in np.flatnonzero(outcomes == WRONG):
                near = np.flatnonzero(missed & (overlaps[box] >= np.where(same[box], 0.1, RIGHT_IOU)))
                missed[near[:1]] = False
            made, objects = made + (outcomes == WRONG).sum() + missed.sum(), objects + (~true.crowds).sum()
        print(f"{made} corrections for {objects} objects: {3 * made / objects:.2f} per three", flush=True)


def intervals(bench, _):
    """100 answers about the names' boxes. The images get other ids in each draw, and so other labels are drawn."""
    fit, records, right = bench.trial([*bench.every])[0], [], {}
    for number, (found, _, outcomes) in enumerate(bench.matched(fit, [*bench.every])):
        boxes = [
            (box, own == RIGHT)
            for box, own in zip((1000 * found.corners).round(2).tolist(), outcomes)
            if own != IGNORED
        ]
        records.append(
            {"regions": [{"name": "", "score": 1, "box": box} for box, _ in boxes], "dropped": [], "labels": []}
        )
        right |= {(number, *box): bool(own) for box, own in boxes}
    true, found = np.mean([*right.values()]), []
    for draw in range(500):
        lottery, answers = Lottery(True, None, 0), Answers()
        for number, record in enumerate(records):
            lottery.add(ImageRef(f"{draw}/{number}", number), record)
        for label in (draws := lottery.draws()).random[:100]:
            answers.entry(label.image).answers.append(
                Answer(name="", box=label.box, right=right[label.image.size, *label.box])
            )
        found.append(measure_precision(draws, draws.random, answers).interval)
    low, _, high = np.transpose(found)
    held = np.mean((low <= true) & (true <= high))
    print(f"{len(right)} boxes, precision {true:.3f}: held in {held:.1%}, {np.mean(high - low):.2f} wide")


if __name__ == "__main__":
    parts, parser = {part.__name__: part for part in (order, corrections, intervals)}, argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("domain")
    parser.add_argument("scratch")
    parser.add_argument("--images", type=int, default=160)
    parser.add_argument("--tiles", type=int, default=1)
    parser.add_argument("--draws", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    parts[given.part](Bench(Domain(given.domain, given.scratch, given.images), given.tiles), given.draws)
