"""A user's list of classes, phrases or tags: lines of text, a table, JSON or YAML."""

import json
import re
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.sources.class_names import read_lines
from labelmill.storage.sources.sidecars import as_label, as_text, whole_number
from labelmill.storage.sources.tables import is_table, named_rows
from labelmill.storage.spreadsheets import unguarded

_LISTS_IN_AN_OBJECT = ("names", "classes", "categories", "labels", "phrases", "tags")
_NAME_COLUMNS = ("name", "class", "class_name", "category", "label", "phrase", "tag")
_QUOTED = re.compile(r""" "((?:[^"\\]|\\.)*)" | '((?:[^'\\]|\\.)*)' """, re.VERBOSE)

Entry = dict[str, Any]  # always has "name", which is empty for a blank line; and a table's other columns


def read_names(location: str, encoding: str) -> list[Entry]:
    url = files.absolute(location)
    suffix = url.rpartition(".")[2].lower()
    if is_table(url) and suffix not in ("csv", "tsv"):
        rows: list[Any] = [row for _, row in named_rows(url, encoding, "name")]
    else:
        rows = _from_text(url, suffix, encoding)
    return [_entry(url, number, row) for number, row in enumerate(rows, 1)]


def read_class_names(location: str, encoding: str) -> list[str]:
    """Class names by number: the list's `index` or `id` if it has those, and else each name's place."""
    entries = read_names(location, encoding)
    numbers = [whole_number(entry.get("index", entry.get("id"))) for entry in entries]
    if None in numbers:
        return [entry["name"] for entry in entries]
    names = {number or 0: entry["name"] for number, entry in zip(numbers, entries)}
    if len(names) < len(entries) or not all(0 <= number < 10_000_000 for number in names):
        raise LabelmillError(f"{location} must give each class a number of its own, from 0.")
    return [names.get(number, "") for number in range(max(names, default=-1) + 1)]


def listed(cell: Any, marks: str = "|,;") -> list[str]:
    """The texts of a cell that holds several: a list, a list as pandas prints it, or text with marks between."""
    if not isinstance(cell, list):
        text = unguarded(as_text(cell) or "")
        bracketed = re.fullmatch(r"[\[(](.*)[\])]", text, re.DOTALL)
        text = bracketed.group(1).strip() if bracketed else text
        quoted = bracketed and text[:1] in "'\""
        parts = re.split(f"[{marks}]", text)
        cell = [_unescaped(one or other) for one, other in _QUOTED.findall(text)] if quoted else parts
    return list(filter(None, map(as_text, cell)))


def _unescaped(text: str) -> str:
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def _from_text(url: str, suffix: str, encoding: str) -> list[Any]:
    lines = read_lines(url, encoding)
    text = "\n".join(lines).strip()
    if suffix in ("yaml", "yml"):
        return _from_yaml(url, files.read(url).decode(encoding))
    if suffix == "json" or re.fullmatch(r"""\[\s*["'\[{].*\]|\{.*\}""", text, re.DOTALL):
        try:
            return _from_structure(url, json.loads(text))
        except ValueError as error:
            raise LabelmillError(f"{url} is not JSON: {error}.") from None
    # A text file's lines are names, whatever they hold, unless its first line is a table's header.
    headers = lines[:30] if is_table(url) else [line for line in lines[:1] if re.search("[,;\t|]", line)]
    titles = {title.strip('" ').casefold() for line in headers for title in re.split("[,;\t|]", line)}
    column = next((name for name in _NAME_COLUMNS if name in titles), None)
    if column or "\t" in text or (is_table(url) and re.search("[,;|]", re.sub('"[^"]*"', "", text))):
        return [row for _, row in named_rows(url, encoding, column or "name")]
    return [re.sub('^"(.*)"$', r"\1", line) for line in lines] if is_table(url) else lines


def _from_yaml(url: str, text: str) -> list[Any]:
    import yaml

    try:
        return _from_structure(url, yaml.load(text, yaml.BaseLoader))  # which leaves "no" and "007" as text
    except yaml.YAMLError as error:
        raise LabelmillError(f"{url} is not YAML: {' '.join(str(error).split())}") from None


def _from_structure(url: str, content: Any) -> list[Any]:
    if isinstance(content, dict):
        inner = (content[key] for key in _LISTS_IN_AN_OBJECT if isinstance(content.get(key), list | dict))
        content = next(inner, content)
    if isinstance(content, list):
        return content
    if isinstance(content, dict):
        if all(isinstance(value, list) for value in content.values()) and None in map(whole_number, content):
            return [{"name": name, "synonyms": synonyms} for name, synonyms in content.items()]
        for pairs in (content.items(), zip(content.values(), content)):  # numbers to names, or names to numbers
            numbered = [{"index": whole_number(number), "name": name} for number, name in pairs]
            if all(entry["index"] is not None for entry in numbered):
                return sorted(numbered, key=lambda entry: entry["index"])
    raise LabelmillError(f'{url} is not a list of names, such as ["dog", "cat"].')


def _entry(url: str, number: int, row: Any) -> Entry:
    if isinstance(row, list):  # a name and its synonyms, as YOLO-World lists its classes
        row = {"name": next(iter(row), None), "synonyms": row[1:]}
    if not isinstance(row, dict):
        return {"name": as_label(row) or ""}
    row = {title.casefold(): cell for title, cell in row.items()}
    column = next((name for name in _NAME_COLUMNS if name in row), None)
    if column is None or isinstance(row[column], list | dict):
        raise LabelmillError(f"{url}, entry {number}: it needs one `name`, and has {row!r:.80}.")
    name = unguarded(as_label(row.pop(column)) or "")
    return row | {"name": name}
