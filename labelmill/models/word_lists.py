"""The text files of words that ship with the models."""

from functools import cache
from importlib.resources import files


def _lines(path: str) -> list[str]:
    return [line for line in files(__package__).joinpath(path).read_text("utf-8").splitlines() if line[:1] != "#"]


def backgrounds() -> list[str]:
    return _lines("backgrounds.txt")


def phrase_bank() -> list[str]:
    return _lines("grounding/phrase_bank.txt")


def boxless_words() -> set[str]:
    return {word for line in _lines("grounding/boxless.txt") for word in line.split()}


@cache
def everyday_objects() -> list[list[str]]:
    """Groups of synonyms."""
    return [line.split(", ") for line in _lines("ram/everyday.txt")]


@cache
def scene_words() -> set[str]:
    return {word for line in _lines("ram/scenes.txt") for word in line.split()}
