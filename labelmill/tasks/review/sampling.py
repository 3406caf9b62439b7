"""Samples of a stream, in bounded memory."""

import hashlib
from collections.abc import Iterator
from operator import itemgetter


def random_rank(text: str) -> float:
    """A number from 0 to 1 that depends on the text alone."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48


class Lowest[T]:
    """The items of lowest rank. `limit` may be lowered at any time."""

    def __init__(self, limit: int) -> None:
        self.limit, self.offered, self._bar = limit, 0, float("inf")
        self._ranked: list[tuple[float, T]] = []

    def offer(self, rank: float, item: T) -> None:
        self.offered += 1
        if rank < self._bar:
            self._ranked.append((rank, item))
            if len(self._ranked) > 2 * self.limit:
                self._trim()
                self._bar = self._ranked[-1][0]

    def items(self) -> list[T]:
        self._trim()
        return [item for _, item in self._ranked]

    def _trim(self) -> None:
        self._ranked = sorted(self._ranked, key=itemgetter(0))[: self.limit]


class LowestByKey[K, T]:
    """The items of lowest rank for each key. The more keys there are, the fewer each keeps.

    There is room for `total` keys. Samples come shuffled, so those that come too late are rare.
    """

    def __init__(self, each: int, total: int) -> None:
        self._each, self._total, self._kept = each, total, dict[K, Lowest[T]]()

    def offer(self, key: K, rank: float, item: T) -> None:
        if key not in self._kept:
            if len(self._kept) == self._total:
                return
            self._kept[key] = Lowest(self._each)
            if (share := self._total // len(self._kept)) < self._each:
                self._each = share
                for kept in self._kept.values():
                    kept.limit = share
        self._kept[key].offer(rank, item)

    def __iter__(self) -> Iterator[K]:
        return iter(self._kept)

    def __getitem__(self, key: K) -> list[T]:
        return self._kept[key].items() if key in self._kept else []
