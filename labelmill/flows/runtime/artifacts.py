"""What a run shows while it works and when it ends, in the terminal and in Prefect."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from prefect import artifacts
from tqdm import tqdm

from labelmill.tasks.run import Advance, Outcome, duration

_SECONDS_BETWEEN_UPDATES = 3


@contextmanager
def progress(title: str, total: int, done: int) -> Iterator[Advance]:
    if done == total:
        yield lambda count: None
        return
    interval = 0.2 if sys.stderr.isatty() else 15
    bar = tqdm(desc=title, total=total, initial=done, unit=" images", smoothing=0.1, mininterval=interval)
    artifact, updated = None, time.monotonic()

    def show() -> None:
        nonlocal artifact, updated
        rate = (bar.n - done) / max(bar.format_dict["elapsed"], 1e-9)
        text = f"{title}: {bar.n:,} of {total:,} images"
        text += f", {rate:.1f} a second, {duration((total - bar.n) / rate)} left" if rate else ""
        with suppress(httpx.HTTPError):  # days of work do not stop for a progress bar
            if artifact is None:
                artifact = artifacts.create_progress_artifact(100 * bar.n / total, description=text)
            else:
                artifacts.update_progress_artifact(artifact, 100 * bar.n / total, description=text)
        updated = time.monotonic()

    def advance(count: int) -> None:
        bar.update(count)
        if time.monotonic() - updated > _SECONDS_BETWEEN_UPDATES:
            show()

    with bar:
        show()
        yield advance
        show()


def publish_summary(flow: str, summary: Outcome) -> None:
    paragraphs = [plain_text(line) for line in (*summary.lines(), *summary.notes)]
    timed = summary.steps.items()
    steps = [f"| {title} | {duration(one.seconds)} | {one.computed:,} | {one.cached:,} |" for title, one in timed]
    table = "\n".join(["| Step | Time | Samples done | From the cache |", "|---|---|---|---|", *steps])
    artifacts.create_markdown_artifact("\n\n".join([*paragraphs, table]), key=f"{flow}-summary", description="Summary")
    for picture, names in summary.pictures:
        artifacts.create_image_artifact(picture, description=plain_text(names))


def publish_lines(flow: str, lines: list[str]) -> None:
    text = "\n\n".join(plain_text(line.strip()) for line in lines)
    artifacts.create_markdown_artifact(text, key=f"{flow}-result", description="Result")


def plain_text(text: str) -> str:
    """Escape users' text, so that Markdown shows it as it is: no markup, no HTML, no automatic links."""
    return re.sub(r"[^\w ,]|_", lambda match: f"&#{ord(match.group())};", text)
