"""The word lists that tagging starts from."""

from functools import cache
from importlib.resources import files


def _lines(name: str) -> list[str]:
    return [line for line in files(__package__).joinpath(name).read_text().splitlines() if not line.startswith("#")]


@cache
def everyday_objects() -> list[list[str]]:
    """Groups of synonyms."""
    return [line.split(", ") for line in _lines("everyday.txt")]


@cache
def scene_words() -> set[str]:
    return {word for line in _lines("scenes.txt") for word in line.split()}
