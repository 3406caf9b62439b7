"""The small files that accompany an image, in a folder or in a tar: `.txt`, `.json` and `.cls`."""

import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from labelmill.storage.samples import Sample
from labelmill.storage.sources.options import ReadOptions

SUFFIXES = ("txt", "json", "cls")
MAX_BYTES = 16 << 20


def with_sidecars(sample: Sample, sidecars: Mapping[str, bytes], options: ReadOptions) -> Sample:
    """`sidecars` is by suffix. The caption is the `.txt`, or else the caption field of the `.json`."""
    try:
        texts = {suffix: data.decode(options.encoding) for suffix, data in sidecars.items() if suffix != "json"}
    except UnicodeError:
        encoding = options.encoding.removesuffix("-sig")
        return sample._replace(problem=f"its text file is not {encoding}; read.encoding names another encoding")
    try:
        fields = json.loads(sidecars.get("json", b"").strip() or b"{}")
    except ValueError:
        return sample._replace(problem="its .json file is not JSON")
    if not isinstance(fields, dict):
        fields = {"json": fields}
    wanted = [options.caption_column.casefold()] if options.caption_column else ["caption", "captions"]
    named = [fields.pop(name) for name in list(fields) if name.casefold() in wanted]
    captions = [*as_captions(texts.get("txt")), *(caption for value in named for caption in as_captions(value))]
    label = as_label(texts.get("cls")) or sample.label
    return sample._replace(label=label, captions=list(dict.fromkeys(captions)) or None, metadata=metadata_text(fields))


def as_text(value: object) -> str | None:
    """A cell as text. Blank and missing ones are None."""
    if value is None or value != value:
        return None
    whole = isinstance(value, float) and value.is_integer()  # pandas stores 3 as 3.0 beside a missing value
    text = (f"{value:.0f}" if whole else str(value)).strip()
    return text.encode(errors="replace").decode() or None  # JSON can hold half an emoji


def whole_number(value: object) -> int | None:
    """A whole number, written as 3, "3" or pandas' 3.0. None for anything else."""
    written = re.fullmatch(r"(-?\d+)(\.0*)?", as_text(value) or "")
    return int(written.group(1)) if written else None


def as_label(value: object) -> str | None:
    """A cell as a class name. Spellings that look the same on a screen become one."""
    return " ".join(unicodedata.normalize("NFC", as_text(value) or "").replace("\0", "").split()) or None


def spelling(name: str) -> str:
    """What "Hard hat" and "hard_hat" have in common."""
    return (as_label(name.replace("_", " ")) or "").casefold()


def as_captions(value: object) -> list[str]:
    return list(filter(None, map(as_text, value if isinstance(value, list) else [value])))


def metadata_text(fields: dict[str, Any]) -> str | None:
    """As strict JSON, which has no NaN. Binary fields are left out."""
    kept = {name: value for name, value in fields.items() if not isinstance(value, bytes)}
    return json.dumps(json.loads(json.dumps(kept, default=str), parse_constant=lambda _: None)) if kept else None
