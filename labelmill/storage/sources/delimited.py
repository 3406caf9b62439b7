"""The records of CSV and TSV text. No stray quote may swallow the rows after it."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from labelmill.errors import LabelmillError
from labelmill.storage.images import is_image_name

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))

Records = Iterator[tuple[int, list[str]]]  # the line on which each starts, and its cells


def tsv_records(lines: Iterable[str], line: int = 1) -> Records:
    """Read a TSV. Spreadsheets quote cells and scripts do not, so a quote is text unless the row is well formed."""
    unread, put_back = iter(lines), deque[str]()

    def take(taken: list[str]) -> Iterator[str]:
        while text := put_back.popleft() if put_back else next(unread, ""):
            taken.append(text)
            yield text

    while True:
        taken: list[str] = []
        cells = None
        with suppress(csv.Error):
            cells = next(csv.reader(take(taken), delimiter="\t", skipinitialspace=True, strict=True), None)
        if not taken:
            return
        # A cell with both a line break and a tab is really several rows.
        if cells is None or (len(taken) > 1 and any("\t" in cell and len(cell.splitlines()) > 1 for cell in cells)):
            put_back.extendleft(reversed(taken[1:]))
            cells, taken = taken[0].rstrip("\r\n").split("\t"), taken[:1]
        yield line, cells
        line += len(taken)


def csv_records(url: str, lines: Iterable[str], delimiter: str, path_place: int, line: int) -> Records:
    """Read a CSV, and refuse one that is badly quoted. `path_place` is the column of the images."""
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), line
    try:
        for cells in reader:
            if first + reader.line_num > line + 1:
                inner = (text.split(delimiter) for cell in cells for text in cell.splitlines()[1:])
                paths = (row[path_place].strip() for row in inner if len(row) > max(1, path_place))
                if swallowed := next(filter(is_image_name, paths), None):
                    raise csv.Error(f"a quote is left open, and takes in the row of {swallowed}")
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise LabelmillError(f"{url}, line {line}: badly quoted ({error}).") from None
