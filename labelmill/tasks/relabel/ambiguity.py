"""Classes that people can hardly tell apart, such as "sunglass" and "sunglasses", and so give together."""

from collections import Counter
from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

from labelmill.tasks.metrics.truth import read_truth

_FEWEST_TOGETHER, _LEAST_FRACTION = 5, 0.25


class Ambiguity(NamedTuple):
    partners: dict[int, dict[int, float]]  # partners[a][b] is P(b | a)

    def propagated(self, scores: dict[int, float]) -> dict[int, float]:
        """The soft labels times the co-occurrence matrix, for the classes that it raises."""
        raised: dict[int, float] = {}
        for given, score in scores.items():
            for partner, fraction in self.partners.get(given, {}).items():
                raised[partner] = min(1, raised.get(partner, scores.get(partner, 0)) + score * fraction)
        return raised

    def passing(self, scores: dict[int, float], own: dict[int, float]) -> dict[int, float]:
        """The partners of likely labels whose `own` score passes a threshold that falls as P(b | a) rises."""
        return {
            partner: score
            for given, score in sorted(scores.items(), key=lambda item: item[1])
            for partner, fraction in self.partners.get(given, {}).items()
            if score >= 0.5 and own.get(partner, 0) >= 0.5 * (1 - fraction) ** 4
        }


def count_partners(path: str, classes: list[str], own_ids: Iterable[str]) -> Ambiguity:
    """Count which classes people give together. The source's images are left out, so the file can score them."""
    truth, indices = read_truth(path, classes), {name: index for index, name in enumerate(classes)}
    sets = Counter(frozenset(names) for names in truth.everything())
    sets.subtract(frozenset(known.present) for known in map(truth.of, own_ids) if known)
    alone, together = Counter[str](), Counter[tuple[str, str]]()
    for names, count in (+sets).items():
        alone.update(dict.fromkeys(names, count))
        together.update(dict.fromkeys(permutations(names, 2), count))
    partners: dict[int, dict[int, float]] = {}
    for (given, partner), count in sorted(together.items()):
        if count >= _FEWEST_TOGETHER and count >= _LEAST_FRACTION * alone[given]:
            partners.setdefault(indices[given], {})[indices[partner]] = count / alone[given]
    return Ambiguity(partners)
