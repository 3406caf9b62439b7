"""report.html: one page that needs no other file and runs no script."""

import json
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from labelmill.storage.dataset.index import Lineage
from labelmill.tasks.report.advice import other_thresholds
from labelmill.tasks.report.crops import draw_crops
from labelmill.tasks.report.pictures import Card, Exhibit, draw_cards
from labelmill.tasks.report.tally import Tally
from labelmill.tasks.review.sampling import Lowest
from labelmill.tasks.run import Outcome, duration

_HERE = Path(__file__).parent  # an engine's template is in its own package, beside this one
_REASONS, _DROPS_SHOWN = 20, 64  # pictures of all reasons together


def render(template: str, lineage: Lineage, **values: Any) -> str:
    loader = jinja2.FileSystemLoader([_HERE, _HERE.parent])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "duration": duration}
    settings = json.dumps(lineage["settings"], indent=2, ensure_ascii=False)
    return environment.get_template(template).render(lineage=lineage, settings=settings, **values)


def render_report(lineage: Lineage, summary: Outcome, threshold: float | None, tally: Tally, rejected: pa.Table) -> str:
    reasons = rejected.group_by("reason", use_threads=False).aggregate([("id", "count"), ("id", "first")])

    classes, more_classes = tally.crops.rows()
    draw_crops(classes)
    settings = lineage["settings"]
    if "decide" in settings:  # in the lineage, a threshold that the user left to the run is null
        in_use = lineage["fitted"].get("thresholds") if threshold is None else threshold
        lineage = lineage | {"settings": settings | {"decide": settings["decide"] | {"threshold": in_use}}}
    stricter, looser = (None, None) if threshold is None else other_thresholds(tally, threshold)

    def cards(best: Lowest[Exhibit], count: int | None = None) -> list[Card]:
        return draw_cards(tally.label_threshold, best.items()[:count])

    return render(
        "dataset.html",
        lineage,
        summary=summary,
        tally=tally,
        classes=classes,
        more_classes=more_classes,
        stricter=stricter,
        looser=looser,
        section=tally.section and tally.section.values(),
        label_threshold=tally.label_threshold,
        reasons=reasons.sort_by([("id_count", "descending")]).to_pylist()[:_REASONS],
        other_reasons=max(0, len(reasons) - _REASONS),
        drops={title: cards(best, _DROPS_SHOWN // len(tally.drops)) for title, best in sorted(tally.drops.items())},
        **{name: cards(getattr(tally, name)) for name in ("sample", "confident", "doubtful")},
    )
