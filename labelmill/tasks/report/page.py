"""report.html: one page that needs no other file and runs no script."""

import json
from functools import partial
from typing import Any

import jinja2
import pyarrow as pa

from labelmill.storage import files
from labelmill.tasks.report.pictures import Card, draw_card
from labelmill.tasks.report.tally import Best, Tally
from labelmill.tasks.run import Run
from labelmill.tasks.summary import Summary, duration

_REASONS, _DROPS_SHOWN = 20, 8


def render(template: str, lineage: dict[str, Any], **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": "{:,}".format, "duration": duration}
    settings = json.dumps(lineage["settings"], indent=2, ensure_ascii=False)
    return environment.get_template(template).render(lineage=lineage, settings=settings, **values)


def render_report(run: Run, summary: Summary, tally: Tally, rejected: pa.Table) -> str:
    reasons = rejected.group_by("reason", use_threads=False).aggregate([("id", "count"), ("id", "first")])

    def cards(best: Best, count: int | None = None) -> list[Card]:
        return list(filter(None, files.ahead(partial(draw_card, tally.likely), best.best()[:count], threads=2)))

    return render(
        "dataset.html",
        run.lineage(),
        summary=summary,
        tally=tally,
        section=tally.section and tally.section.values(),
        likely=tally.likely,
        reasons=reasons.sort_by([("id_count", "descending")]).to_pylist()[:_REASONS],
        other_reasons=max(0, len(reasons) - _REASONS),
        drops={title: cards(best, _DROPS_SHOWN) for title, best in sorted(tally.drops.items())},
        **{name: cards(getattr(tally, name)) for name in ("sample", "confident", "doubtful")},
    )
