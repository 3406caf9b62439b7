"""CSV that a spreadsheet opens as text, and never as a formula."""

import csv
import io
from collections.abc import Iterable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _looks_like_a_formula(cell) else cell for cell in cells)
    return line.getvalue().encode()


def unguarded(cell: str) -> str:
    """The text that `csv_line` was given."""
    return cell[1:] if cell.startswith("'") and _looks_like_a_formula(cell) else cell


def _looks_like_a_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip("'").startswith(_STARTS_A_FORMULA)
