"""report.html: one page that needs no other file and runs no script."""

import json
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from labelmill.storage.dataset.index import Lineage
from labelmill.tasks.report.pictures import Card, draw_cards
from labelmill.tasks.report.tally import Tally, TopExhibits
from labelmill.tasks.run import Outcome, duration

_HERE = Path(__file__).parent  # an engine's template is in its own package, beside this one
_REASONS, _DROPS_SHOWN = 20, 8


def render(template: str, lineage: Lineage, **values: Any) -> str:
    loader = jinja2.FileSystemLoader([_HERE, _HERE.parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": "{:,}".format, "duration": duration}
    settings = json.dumps(lineage["settings"], indent=2, ensure_ascii=False)
    return environment.get_template(template).render(lineage=lineage, settings=settings, **values)


def render_report(lineage: Lineage, summary: Outcome, tally: Tally, rejected: pa.Table) -> str:
    reasons = rejected.group_by("reason", use_threads=False).aggregate([("id", "count"), ("id", "first")])

    def cards(best: TopExhibits, count: int | None = None) -> list[Card]:
        return draw_cards(tally.label_threshold, best.best()[:count])

    return render(
        "dataset.html",
        lineage,
        summary=summary,
        tally=tally,
        section=tally.section and tally.section.values(),
        label_threshold=tally.label_threshold,
        reasons=reasons.sort_by([("id_count", "descending")]).to_pylist()[:_REASONS],
        other_reasons=max(0, len(reasons) - _REASONS),
        drops={title: cards(best, _DROPS_SHOWN) for title, best in sorted(tally.drops.items())},
        **{name: cards(getattr(tally, name)) for name in ("sample", "confident", "doubtful")},
    )
