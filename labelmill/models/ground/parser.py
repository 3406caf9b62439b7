"""Find spaCy's English pipeline, without importing spaCy."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import folder_revision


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
        release = f"{about['lang']}_{about['name']}-{about['version']}"
        # A pipeline that is trained again in its folder keeps its version.
        return Parser(name, folder_revision(folder, ["**/*"]) if name == str(folder) else release)
    except (OSError, ValueError, KeyError):
        raise LabelmillError(f"{name} is not a spaCy pipeline: it has no meta.json.") from None
