"""Multi-label sets in their own formats: the relabelling paper's TSV, and Pascal VOC."""

import io
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.boxes import area
from labelmill.storage.sources.class_names import read_lines
from labelmill.storage.sources.delimited import tsv_records
from labelmill.storage.sources.examples import Example, LabelledSource, SourceInfo, place_of
from labelmill.storage.sources.options import ReadOptions
from labelmill.storage.sources.tables import file_locator

_PAPER_ROW = re.compile(r"[^\t]+\t *-?\d+ *\t[\d, ]*\t[\d.,eE -]*\s*")


def is_paper_tsv(url: str, encoding: str) -> bool:
    """Whether it is the relabelling paper's TSV. That has no header, so its first row decides."""
    start = files.read(url, 0, 4096).decode(encoding, "replace") if url.lower().endswith(".tsv") else ""
    return any(_PAPER_ROW.fullmatch(line) for line in start.replace('"', "").lstrip().splitlines()[:1])


def from_paper_tsv(url: str, classes: list[str], options: ReadOptions) -> LabelledSource:
    """Each row: a path, the original class, the classes, and their scores."""
    root = files.absolute(options.images) if options.images else files.parent(url)
    locate = file_locator(root if options.images or not files.describe(f"{root}/images") else f"{root}/images")

    def example(cells: list[str]) -> Example:
        path, original, indices, scores = (cell.strip() for cell in cells[:4])
        numbers, values = (list(filter(None, cell.split(","))) for cell in (indices, scores))
        scored = {int(original): 0.0} | dict(zip(map(int, numbers), map(float, values), strict=True))
        if not all(-1 <= index < len(classes) and 0 <= score <= 1 for index, score in scored.items()):
            raise ValueError
        sources = {index: "original" if index == int(original) else "region" for index in scored if index >= 0}
        labels = [{"name": classes[index], "score": scored[index], "source": sources[index]} for index in sources]
        return place_of(locate(path)) | {"captions": [], "regions": [], "labels": labels}

    def examples() -> Iterator[Example]:
        with files.open_file(url) as file:
            line = 1
            try:
                for line, cells in tsv_records(io.TextIOWrapper(file, options.encoding, newline="")):  # noqa: B007
                    if any(map(str.strip, cells)):
                        yield example(cells)
            except ValueError:
                wanted = f"a path, a class from 0 to {len(classes) - 1}, classes, and as many scores from 0 to 1"
                raise LabelmillError(f"{url}, line {line}: it is not {options.encoding} text with {wanted}.") from None

    return LabelledSource(SourceInfo(url, classes), examples())


def is_voc_list(url: str) -> bool:
    return bool(re.search(r"/ImageSets/[^/]+/[^/]+\.txt$", url))


def from_voc(url: str, options: ReadOptions) -> LabelledSource:
    """`url` is a list such as VOC2007/ImageSets/Main/test.txt. A difficult object counts neither way, as a crowd."""
    root = url.rpartition("/ImageSets/")[0]
    locate = file_locator(files.absolute(options.images) if options.images else f"{root}/JPEGImages")

    def example(name: str) -> Example:
        regions = []
        try:
            for one in ElementTree.fromstring(files.read(f"{root}/Annotations/{name}.xml")).findall("object"):
                edges = ("xmin", "ymin", "xmax", "ymax")
                left, top, right, bottom = (float(one.findtext(f"bndbox/{edge}", "")) for edge in edges)
                box, hard = [left - 1, top - 1, right, bottom], one.findtext("difficult", "").strip() == "1"
                regions.append({"name": one.findtext("name", "").strip(), "box": box, "area": area(box), "crowd": hard})
        except OSError, ValueError, ElementTree.ParseError:
            return {"id": f"{name}.jpg", "problem": "its file in Annotations is missing or damaged"}
        names = dict.fromkeys(region["name"] for region in regions if not region["crowd"])
        labels = [{"name": one, "score": 1.0, "source": "original"} for one in names]
        return place_of(locate(f"{name}.jpg")) | {"captions": [], "regions": regions, "labels": labels}

    listed = [line.split()[0] for line in read_lines(url, options.encoding) if line]
    examples = list(files.prefetch_map(example, listed, files.concurrency(url)))
    classes = sorted({region["name"] for one in examples for region in one.get("regions", ())})
    return LabelledSource(SourceInfo(url, classes), iter(examples))
