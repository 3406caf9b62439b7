"""The text files of words that ship with the models."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

BACKGROUNDS, PHRASE_BANK, BOXLESS = "relabel/backgrounds.txt", "ground/phrase_bank.txt", "ground/boxless.txt"
EVERYDAY, SCENES = "tags/everyday.txt", "tags/scenes.txt"


def contents(paths: Iterable[str]) -> list[list[str]]:
    """The lists' lines, for the cache key of anything that depends on them."""
    return list(map(_lines, paths))


def _lines(path: str) -> list[str]:
    lines = files("labelmill.models").joinpath(path).read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def backgrounds() -> list[str]:
    return _lines(BACKGROUNDS)


def phrase_bank() -> list[str]:
    return _lines(PHRASE_BANK)


def boxless_words() -> set[str]:
    return {word for line in _lines(BOXLESS) for word in line.split()}


@cache
def everyday_objects() -> list[list[str]]:
    """Groups of synonyms."""
    return [line.split(", ") for line in _lines(EVERYDAY)]


@cache
def scene_words() -> set[str]:
    return {word for line in _lines(SCENES) for word in line.split()}
