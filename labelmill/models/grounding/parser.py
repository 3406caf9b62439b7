"""Find spaCy's English pipeline, without importing spaCy."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from labelmill.errors import LabelmillError


@dataclass(frozen=True)
class Parser:
    name: str  # an installed package, or an absolute folder
    revision: str


def find_parser(name: str) -> Parser:
    if Path(name).expanduser().is_dir():
        folder = Path(name).expanduser().absolute()
        name = str(folder)
    elif name.isidentifier() and (package := find_spec(name)) and package.origin:
        folder = Path(package.origin).parent
    else:
        raise LabelmillError(f"Cannot get spaCy's model {name}. Install it with: python -m spacy download {name}")
    try:
        about = json.loads((folder / "meta.json").read_text("utf-8"))
        return Parser(name, f"{about['lang']}_{about['name']}-{about['version']}")
    except (OSError, ValueError, KeyError):
        raise LabelmillError(f"{name} is not a spaCy pipeline: it has no meta.json.") from None
