from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_REMEMBERED = 100_000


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
