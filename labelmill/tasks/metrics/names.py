"""Which class of a COCO truth a phrase or a tag names."""

import difflib
import re
from collections.abc import Iterable
from itertools import chain

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.sources.coco import Coco, check_instances, parse_coco, read_json
from labelmill.tasks.metrics.figures import EvaluationRequest


class ClassMatcher:
    """Finds the class that the longest ending of a phrase names, singular or plural."""

    def __init__(self, classes: Iterable[str], aliases: dict[str, str]) -> None:
        self._classes = {" ".join(words_of(word)): name for word, name in chain(aliases.items(), zip(classes, classes))}
        self._longest = max((len(words.split()) for words in self._classes), default=1)

    def __call__(self, words: list[str]) -> str | None:
        endings = (" ".join(words[-count:]) for count in range(self._longest, 0, -1))
        forms = (form for ending in endings for form in (ending, ending.removesuffix("s"), ending.removesuffix("es")))
        return next(filter(None, map(self._classes.get, forms)), None)


def read_instances(request: EvaluationRequest) -> tuple[Coco, ClassMatcher]:
    url = files.absolute(request.truth)
    coco = parse_coco(url, read_json(url))
    check_instances(url, coco)
    classes = list(coco.categories.values())
    aliases = _read_aliases(files.absolute(request.aliases), url, classes) if request.aliases else {}
    if unknown := set(request.ignore) - set(classes):
        raise LabelmillError(f"--ignore: {url} has no class {min(unknown)!r}.")
    return coco, ClassMatcher(classes, aliases)


def _read_aliases(url: str, truth: str, classes: list[str]) -> dict[str, str]:
    """Read aliases, with each class spelled as in the truth. A class that the truth lacks is refused."""
    aliases = read_json(url)
    if not isinstance(aliases, dict) or not all(isinstance(name, str) for name in aliases.values()):
        raise LabelmillError(f'{url} must map words to classes, as {{"man": "person"}} does.')
    spelled = {tuple(words_of(name)): name for name in classes}
    for word, name in aliases.items():
        if tuple(words_of(name)) not in spelled:
            close = difflib.get_close_matches(name.casefold(), classes, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else "Remove that alias."
            raise LabelmillError(f"{url} maps {word!r} to {name!r}, which is not a class of {truth}. {advice}")
    return {word: name if name in classes else spelled[tuple(words_of(name))] for word, name in aliases.items()}


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
