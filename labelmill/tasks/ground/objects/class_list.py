"""The user's classes: what each is called, what the models are asked for, and whether its boxes are kept."""

from collections.abc import Sequence
from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.settings.ground import GroundSettings
from labelmill.storage.sources.name_lists import Entry, listed, read_names
from labelmill.storage.sources.sidecars import as_text
from labelmill.tasks.run import Run

_KEEP = dict.fromkeys(("", "true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)
_COLUMNS = {"name", "index", "prompts", "threshold", "keep"}


class ListedClass(NamedTuple):
    name: str
    prompts: list[str]
    threshold: float | None = None
    keep: bool = True  # a decoy takes the objects that would be mistaken for another class, and is not kept

    @classmethod
    def named(cls, name: str) -> ListedClass:
        return cls(name, [name.replace("_", " ")])


def read_class_list(run: Run[GroundSettings]) -> list[ListedClass] | None:
    """The classes of `phrases.fixed`, then those of `phrases.file`. None if neither is set."""
    given, file = run.settings.phrases.fixed, run.settings.phrases.file
    if given is None and file is None:
        return None
    entries = [entry for entry in read_names(file, run.settings.read.encoding) if entry["name"]] if file else []
    if unused := sorted({title for entry in entries for title, cell in entry.items() if as_text(cell)} - _COLUMNS):
        run.note(f"These columns of {file} are not used: {', '.join(unused)}.")
    classes = {name: ListedClass.named(name) for name in given or ()}
    in_file: dict[str, ListedClass] = {}
    for one in (_listed_class(str(file), entry) for entry in entries):
        if in_file.setdefault(one.name, one) != one:
            raise LabelmillError(f"{file} has different rows for {one.name!r}. Give it one, with | between prompts.")
    classes |= in_file
    if not any(one.keep for one in classes.values()):
        raise LabelmillError("The list has only decoys." if classes else "The fixed list of phrases is empty.")
    return list(classes.values())


def dataset_classes(classes: Sequence[ListedClass]) -> list[str]:
    """The names by index. A decoy is among them only where it holds a later class in its place."""
    return [one.name for one in classes[: 1 + max(index for index, one in enumerate(classes) if one.keep)]]


def _listed_class(file: str, entry: Entry) -> ListedClass:
    name, written = entry["name"], as_text(entry.get("threshold"))
    keep = _KEEP.get((as_text(entry.get("keep")) or "").lower())
    if keep is None:
        raise LabelmillError(f"{file}, {name}: keep must be true or false, and is {entry['keep']!r}.")
    try:
        threshold = float(written.replace(",", ".")) if written else None
        if not 0 <= (threshold or 0) <= 1:
            raise ValueError
    except ValueError:
        raise LabelmillError(f"{file}, {name}: the threshold must be from 0 to 1, and is {written!r}.") from None
    return ListedClass(name, listed(entry.get("prompts"), "|") or ListedClass.named(name).prompts, threshold, keep)
