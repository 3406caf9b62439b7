"""A dataset's classes: ImageNet's thousand if the source uses WordNet ids, otherwise the source's own."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from labelmill.storage.samples import Sample

_WORDNET_ID = re.compile(r"n\d{8}")


@dataclass(frozen=True)
class Classes:
    labels: list[str]  # as the source spells them
    names: list[str]  # as the dataset does

    @cached_property
    def indices(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def index_of(self, sample: Sample) -> int:
        return self.indices[sample.label or ""]

    @property
    def is_imagenet(self) -> bool:
        return self.labels == _imagenet_ids()

    def prompts(self) -> list[str]:
        """Words for an image-text model. CLIP's authors rewrote ImageNet's names to be unambiguous."""
        if self.is_imagenet:
            from open_clip import IMAGENET_CLASSNAMES

            return list(IMAGENET_CLASSNAMES)
        return [re.sub(r"^(n\d{8}|\d+)[-._ ]+(?=\D)", "", name).replace("_", " ") for name in self.names]


def classes_of(labels: list[str]) -> Classes:
    if not all(map(_WORDNET_ID.fullmatch, labels)):
        return Classes(labels, labels)
    if set(labels) <= set(_imagenet_ids()):
        labels = _imagenet_ids()
    lemmas = dict(line.split("\t") for line in _timm_list("imagenet_synset_to_lemma.txt"))
    names = [lemmas.get(label, label).partition(",")[0] for label in labels]
    counts = Counter(names)  # a crane is a bird and a machine
    return Classes(labels, [name if counts[name] == 1 else f"{name} ({label})" for name, label in zip(names, labels)])


def imagenet_names() -> list[str]:
    return classes_of(_imagenet_ids()).names


@cache
def _imagenet_ids() -> list[str]:
    return _timm_list("imagenet_synsets.txt")


def _timm_list(name: str) -> list[str]:
    """One of timm's lists of classes, read as a file because importing timm takes seconds."""
    timm = find_spec("timm")
    assert timm is not None and timm.origin is not None
    return (Path(timm.origin).parent / "data" / "_info" / name).read_text("utf-8").splitlines()
