"""A dataset that is much smaller than its last version usually means a fault in the source, so it is refused."""

from labelmill.errors import LabelmillError
from labelmill.settings.base import Sections
from labelmill.storage.dataset.index import Index, Lineage
from labelmill.tasks.run import Run

_NOT_OF_LABELS = ("run", "write", "read", "limit")


def check_listed(run: Run, count: int) -> None:
    """Raise if the source has shrunk too much. It runs before any model, and before the plan changes."""
    if last := _replaced(run):
        _check(run, last, _readable(last), count, f"{run.source} has {count:,} usable samples")


def check_publishable(run: Run, kept: int, declined: int) -> None:
    """Raise if too few samples are left. A filter may reject more if its settings or the answers have changed."""
    if not (last := _replaced(run)):
        return
    _check(run, last, _readable(last), kept + declined, f"Only {kept + declined:,} samples of {run.source} were read")
    if _label_settings(last["lineage"]) == _label_settings(run.lineage()):
        _check(run, last, last["nsamples"], kept, f"With the same settings, only {kept:,} samples pass the filters")


def note_shrinkage(run: Run, kept: int) -> None:
    if (last := _replaced(run)) and kept < last["nsamples"]:
        run.note(f"The dataset has shrunk from the {last['nsamples']:,} samples of version {last['version']}.")


def is_preview(run: Run) -> bool:
    """Whether the run writes annotations alone, beside a dataset with tars."""
    return bool(not run.settings.write.tars and run.published.index and run.published.index["shardlist"])


def _replaced(run: Run) -> Index | None:
    index = run.published.index
    return index if index and not index["lineage"]["trial"] and not is_preview(run) else None


def _readable(index: Index) -> int:
    return index["nsamples"] + sum(table["nsamples"] for table in index["declined"])


def _label_settings(lineage: Lineage) -> Sections:
    settings = {name: section for name, section in lineage["settings"].items() if name not in _NOT_OF_LABELS}
    return settings | {"answers": lineage["fitted"].get("answers")}


def _check(run: Run, last: Index, before: int, now: int, found: str) -> None:
    if before - now > run.settings.write.max_shrink * before:
        raise LabelmillError(
            f"{found}, and version {last['version']} had {before:,}, so nothing was published. "
            "Check that the whole source is there. If it is meant to shrink, run once with write.max_shrink=1."
        )
