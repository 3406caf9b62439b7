"""Labels that a source keeps apart from its images."""

import csv
from collections.abc import Sequence

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.samples import Sample
from labelmill.storage.sources.sidecars import whole_number

_SOLUTION = "LOC_val_solution.csv"
_LEVELS_ABOVE = 4  # it ships beside ILSVRC/, and the images are in ILSVRC/Data/CLS-LOC/val


def read_lines(location: str, encoding: str) -> list[str]:
    try:
        return [line.strip() for line in files.read(files.absolute(location)).decode(encoding).rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise LabelmillError(f"Cannot read {location}: {error}") from None


def named(sample: Sample, names: Sequence[str]) -> Sample:
    """Replace a label that is a number, counted from 0, by its name. The Hub's -1 stands for none."""
    number = whole_number(sample.label)
    if number is None:
        return sample
    if number >= len(names):
        raise LabelmillError(f"{sample.id} has the label {sample.label}, but only {len(names)} classes are named.")
    return sample._replace(label=names[number] or None if number >= 0 else None)


def validation_labels(folder: str) -> dict[str, str]:
    """ImageNet's validation set is one flat folder. Returns each image's WordNet id, by its name without the suffix."""
    for _ in range(_LEVELS_ABOVE + 1):
        if files.describe(url := f"{folder}/{_SOLUTION}"):
            rows = (row for row in csv.reader(read_lines(url, "utf-8-sig")) if len(row) > 1 and row[1].strip())
            return {row[0].strip(): row[1].split()[0] for row in rows}
        if (folder := files.parent(folder)).endswith((":/", ":")):
            break
    return {}
