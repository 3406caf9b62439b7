"""Time a command, and watch the memory of every process that it starts."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import psutil


@dataclass
class Measured:
    seconds: float = 0
    driver_gb: float = 0  # peak resident memory of the command's own process
    all_gb: float = 0  # peak of the sum over its processes, which counts shared libraries once for each


@contextmanager
def peak_memory(process):
    peaks, ended = Measured(), threading.Event()

    def watch():
        for pause in chain([0.2], repeat(0.5)):
            if ended.wait(pause):
                return
            with suppress(psutil.Error):
                sizes = [member.memory_info().rss / 1e9 for member in (process, *process.children(recursive=True))]
                peaks.driver_gb, peaks.all_gb = max(peaks.driver_gb, sizes[0]), max(peaks.all_gb, sum(sizes))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peaks
    finally:
        ended.set()


def measure(*arguments):
    """Runs this Python with the arguments."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        with peak_memory(psutil.Process(process.pid)) as measured:
            status = process.wait()
        measured.seconds = time.perf_counter() - started
        if status:
            output.seek(0)
            sys.exit(output.read())
        return measured


def import_torch_seconds():
    return min(measure("-c", "import torch").seconds for _ in range(3))


def link_into(folder, paths, root):
    for path in paths:
        target = Path(folder, path.relative_to(root))
        target.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(path.absolute(), target)


def coco_part(source, target, start, stop, first_caption=False):
    """Some images of a COCO file, in the order of their names, as a file with a link to `images` beside it."""
    content = json.loads(Path(source).read_text())
    images = sorted(content["images"], key=lambda image: image["file_name"])[start:stop]
    ids = {image["id"] for image in images}
    annotations = [one for one in content["annotations"] if one["image_id"] in ids]
    if first_caption:
        annotations = list({one["image_id"]: one for one in reversed(annotations)}.values())
    target.parent.mkdir(parents=True, exist_ok=True)
    if not (target.parent / "images").exists():
        (target.parent / "images").symlink_to(Path(source).parent.absolute() / "images")
    target.write_text(json.dumps(content | {"images": images, "annotations": annotations}))
    return target
