"""Time a command, and watch the memory of every process that it starts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    driver_gb: float  # peak resident memory of the command's own process
    all_gb: float  # peak of the sum over its processes, which counts shared libraries once for each
    output: str


def measure(*arguments):
    """Runs this Python with the arguments."""
    with tempfile.TemporaryFile("w+") as output:
        started, driver, everything = time.perf_counter(), 0, 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        while True:
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = process.wait(0.5)
                break
            with suppress(psutil.Error):
                sizes = [member.memory_info().rss for member in (process, *process.children(recursive=True))]
                driver, everything = max(driver, sizes[0]), max(everything, sum(sizes))
        seconds = time.perf_counter() - started
        output.seek(0)
        if status:
            sys.exit(output.read())
        return Measured(seconds, driver / 1e9, everything / 1e9, output.read())


def import_torch_seconds():
    return min(measure("-c", "import torch").seconds for _ in range(3))


def link_into(folder, paths, root):
    for path in paths:
        target = Path(folder, path.relative_to(root))
        target.parent.mkdir(parents=True, exist_ok=True)
        os.symlink(path.absolute(), target)


def race(runners, rounds):
    """Median seconds of each, taking turns."""
    times = {name: [] for name in runners}
    for _ in range(rounds + 2):
        for name, run in runners.items():
            time.sleep(0.05)  # the last runner's threads stop spinning
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: median(some[2:]) for name, some in times.items()}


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
