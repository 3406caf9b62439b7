"""Describe settings from their declarations, for `--help` and for docs/settings.md."""

import json
import textwrap
from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from labelmill.settings.base import FlowSettings, LabellingSettings, Settings
from labelmill.settings.predict import PredictSettings
from labelmill.settings.registry import FLOWS
from labelmill.settings.relabel import RelabelSettings
from labelmill.settings.tools import TuneSettings
from labelmill.settings.training import TrainingSettings


def settings_help(settings: type[Settings]) -> str:
    lines = ["settings, with the cpu preset's values:"]
    for name, default, description in _described(settings):
        wrapped = textwrap.wrap(description, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        lines += [f"  {name}={default}", *wrapped]
    return "\n".join(lines)


def settings_table(settings: type[Settings], *without: type[Settings]) -> str:
    """A Markdown table of settings, less those that `without` already describes in the same words."""
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    known = {described for other in without for described in _described(other)}
    for name, default, description in _described(settings):
        section, key = name.split(".")
        for preset, sections in getattr(settings, "presets", {}).items():
            if key in sections.get(section, {}):
                description += f" Preset `{preset}`: `{_text(sections[section][key])}`."
        if (name, default, description) not in known:
            lines.append(f"| `{name}` | `{default}` | {description} |")
    return "\n".join(lines)


def _described(settings: type[Settings]) -> Iterator[tuple[str, str, str]]:
    fields = settings.names().items()
    return ((name, _text(field.default), " ".join((field.description or "").split())) for name, field in fields)


def _text(value: object) -> str:
    plain = to_jsonable_python(value, exclude_none=True)
    return plain if isinstance(plain, str) else "none" if plain is None else json.dumps(plain)


def settings_page() -> str:
    parts = [
        "# Settings",
        "`make docs` writes this page from the declarations in `labelmill/settings`.",
        "On the command line, a setting is `--set section.key=value`; `none` clears a value, and a list is JSON."
        ' In Python and in Prefect, each section is one parameter that takes an object: `decide={"threshold": 0.5}`.'
        " A value that you give wins over the preset's. The defaults below are the `cpu` preset.",
        "## Every flow",
        settings_table(FlowSettings),
        "## Every labelling flow",
        settings_table(LabellingSettings, FlowSettings),
        "## Every training flow",
        settings_table(TrainingSettings, FlowSettings),
    ]
    for name, entry in FLOWS.items():
        parts += [f"## {name}", settings_table(entry.settings, LabellingSettings, TrainingSettings)]
    parts += ["## predict, and evaluate or export of a run", settings_table(PredictSettings, FlowSettings)]
    parts += ["## tune-maskcut", settings_table(TuneSettings, RelabelSettings)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(settings_page())
