"""The text files of words that ship with the models."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

BACKGROUNDS, PHRASE_BANK, BOXLESS = "backgrounds.txt", "grounding/phrase_bank.txt", "grounding/boxless.txt"
EVERYDAY, SCENES = "ram/everyday.txt", "ram/scenes.txt"


def contents(paths: Iterable[str]) -> list[list[str]]:
    """For the key of anything that is cached, and that depends on these lists."""
    return list(map(_lines, paths))


def _lines(path: str) -> list[str]:
    return [line for line in files(__package__).joinpath(path).read_text("utf-8").splitlines() if line[:1] != "#"]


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
