"""Vectors of texts, kept so that none is encoded twice."""

import hashlib
import random
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import torch
from torch import Tensor

from labelmill.models.shared.weights import machine_cache

_REMEMBERED = 100_000
_TEXTS_AT_ONCE = 64


class TextMemo:
    """Encodes each distinct text once, and forgets those that have not been asked for the longest."""

    def __init__(self, encode: Callable[[Sequence[str]], Tensor]) -> None:
        self._encode = encode
        self._known: OrderedDict[str, Tensor] = OrderedDict()

    def __call__(self, texts: Sequence[str]) -> Tensor:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known.update(zip(new, (row.clone() for row in self._encode(new))))
        for text in texts:
            self._known.move_to_end(text)
        encoded = torch.stack([self._known[text] for text in texts])
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return encoded


def kept_on_disk(texts: Sequence[str], encode: Callable[[Sequence[str]], Tensor], encoder: object) -> Tensor:
    """Float32 [T, D] on the CPU. A machine's workers take the parts in orders of their own, and so share them."""
    named = {hashlib.sha256(ascii((encoder, text)).encode()).digest(): text for text in texts}
    keys, vectors = list(named), dict[bytes, bytes]()
    starts = range(0, len(keys), _TEXTS_AT_ONCE)
    for start in random.SystemRandom().sample(starts, len(starts)):
        part = keys[start : start + _TEXTS_AT_ONCE]
        vectors |= _exchange({}, part)
        if new := [key for key in part if key not in vectors]:
            encoded = {key: row.tobytes() for key, row in zip(new, encode([named[key] for key in new]).cpu().numpy())}
            vectors |= encoded
            _exchange(encoded, [])
    by_text = {text: vectors[key] for key, text in named.items()}
    return torch.frombuffer(bytearray().join(map(by_text.__getitem__, texts)), dtype=torch.float32).view(len(texts), -1)


def _exchange(new: dict[bytes, bytes], wanted: list[bytes]) -> dict[bytes, bytes]:
    """Store some vectors, and look others up. A cache that cannot be used holds nothing."""
    with suppress(OSError, sqlite3.Error):
        machine_cache().mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(machine_cache() / "texts.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS texts (key BLOB PRIMARY KEY, vector BLOB)")
            database.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", new.items())
            return dict(database.execute(f"SELECT * FROM texts WHERE key IN ({','.join('?' * len(wanted))})", wanted))
    return {}
