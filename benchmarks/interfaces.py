"""Time every flow and command through every interface, on a small input and on one ten times as large.

python -m benchmarks.interfaces CLASS_FOLDERS CAPTIONS [--images 100] [--only NAME ...] [--through cli python prefect]

CLASS_FOLDERS are ImageNet's. Each image's caption is its class and a line of CAPTIONS, and its true box is the whole of
it: good for timing, and for nothing else. Every run draws its own images. Training lasts one epoch.
"""

import argparse
import contextlib
import json
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import labelmill
from benchmarks.measure import link_into, measure, peak_memory
from benchmarks.probe import sitecustomize as probe
from benchmarks.timing import race
from labelmill.settings.registry import FLOWS
from labelmill.tasks.pipeline.classes import classes_of
from tests.helpers import cli
from tests.operations.services import Served, kill_tree


def make_input(folder, root, captions, count, seed):
    draw = random.Random(seed)
    paths = draw.sample(sorted(root.glob("*/*")), count)
    link_into(folder / "images", paths, root)
    classes = classes_of(sorted({path.parent.name for path in paths}))
    lines, images, boxes = draw.sample(captions.read_text().splitlines(), count), [], []
    for number, (path, line) in enumerate(zip(paths, lines)):
        index, (width, height) = classes.indices[path.parent.name], Image.open(path).size
        described = {"file_name": str(path.relative_to(root)), "caption": f"a {classes.names[index]}, {line}"}
        images.append(described | {"id": number, "width": width, "height": height})
        boxes.append({"id": number, "image_id": number, "category_id": index, "bbox": [0, 0, width, height]})
    categories = [{"id": index, "name": name} for index, name in enumerate(classes.names)]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))


def jobs(at):
    """Each one's arguments, as Python and Prefect take them. A later one reads what an earlier one wrote."""
    images, coco, once = f"{at}/images", f"{at}/coco.json", {"train": {"epochs": 1}}
    relabelled = f"{at}/relabel-imagenet"
    flows = {
        "relabel-imagenet": {"source": images},
        "ground-captions": {"source": coco},
        "tag-images": {"source": coco},
        "train-classifier": {"source": relabelled, **once},
        "train-yolo-world": {"source": f"{at}/ground-captions", **once},
        "train-ram": {"source": f"{at}/tag-images", **once},
        "bootstrap-ram": {"source": coco, **once},
        "label-check-train": {"source": images, "gate": {"truth": coco, "precision": 0, "recall": 0}, **once},
    }
    return {name: values | {"output": f"{at}/{name}"} for name, values in flows.items()} | {
        "predict": {"run": f"{at}/train-yolo-world", "images": images},
        "export": {"dataset": relabelled, "format": "coco", "output": f"{at}/export"},
        "evaluate": {"dataset": relabelled, "truth": coco},
        "verify": {"dataset": relabelled},
        "open_dataset": {"path": relabelled},
    }


@contextlib.contextmanager
def command_line(scratch):
    def run(name, values):
        words = []
        for key, value in values.items():
            if isinstance(value, dict):
                words += ["--set", *(f"{key}.{inner}={one}" for inner, one in value.items())]
            else:
                words += [value] if key in ("run", "images", "dataset") else [f"--{key}", value]
        done = cli(name, *words)
        assert done.returncode == 0, done.stderr

    yield run, {"open_dataset"}


@contextlib.contextmanager
def python(scratch):
    """One process makes all the calls, as a notebook would."""

    def run(name, values):
        result = getattr(labelmill, name.replace("-", "_"))(**values)
        for _ in result if name in ("predict", "open_dataset") else ():
            pass

    probe.start(os.environ["LABELMILL_PROBE"])
    yield run, set()


@contextlib.contextmanager
def prefect(scratch):
    """From the request for a run to its end, on a server that is up."""

    def run(name, values):
        written = {"output": str(scratch / "predictions.jsonl")} if name == "predict" else {}
        served.wait(served.submit(name, **values, **written).json()["id"], "COMPLETED", 7200)

    served = Served(scratch)
    try:
        yield run, {"open_dataset"}
    finally:
        kill_tree(served.process)


def share_in_models(logs, started, ended):
    """Of the time of the workers, that is of as many processes as were ever in the models for a second together."""
    intervals = [np.array(path.read_text().split(), float).reshape(-1, 2) for path in logs.iterdir()]
    bins = np.arange(started, ended + 2)
    busy = np.array([np.histogram(own[:, 0], bins, weights=own[:, 1])[0] for own in [*intervals, np.empty((0, 2))]])
    return busy.sum() / max(1, (busy > 0.5).sum(0).max()) / (ended - started)


def time_jobs(title, run, lacking, arguments, scratch):
    rows = {}
    for count in (arguments.images, 10 * arguments.images):
        make_input(at := scratch / f"{title}-{count}", arguments.folders, arguments.captions, count, at.name)
        for name, values in jobs(at).items():
            if name not in lacking and name in (arguments.only or [name]):
                with peak_memory(psutil.Process()) as peaks:
                    started = time.time()
                    run(name, values)
                    ended = time.time()
                rows.setdefault(name, []).append(
                    (ended - started, share_in_models(scratch / "probe", started, ended), peaks.all_gb)
                )
    for name, (small, large) in rows.items():
        both = [f"{seconds:.1f} s | {share:.0%} | {memory:.1f} GB" for seconds, share, memory in (small, large)]
        print(f"| {name} | {title} | {' | '.join(both)} | {large[0] / small[0]:.1f}x |", flush=True)
    return at


def first_minute(arguments, scratch):
    make_input(scratch / "two", arguments.folders, arguments.captions, 2, 0)
    relabel = ["-m", "labelmill", "relabel-imagenet", "--source", scratch / "two/images", "--output"]
    measure(*relabel, scratch / "warm")  # downloads, compiles and embeds the class names, if this machine has not yet
    runs = {
        "import torch": lambda: measure("-c", "import torch"),
        "--help": lambda: cli("--help"),
        "A mistyped setting": lambda: cli(*relabel[2:], "out", "--set", "decide.treshold=0.3"),
        "relabel-imagenet on two images": lambda: measure(*relabel, tempfile.mkdtemp(dir=scratch)),
    }
    for title, seconds in (times := race(runs, 3, warm_up=0)).items():
        print(f"{title}: {seconds:.2f} s, {seconds / times['import torch']:.2f} times import torch", flush=True)


def reading(folder):
    import webdataset  # with torch, which would count in every run's memory

    dataset = labelmill.open_dataset(folder)
    urls = [f"{folder}/{shard['url']}" for shard in dataset.index["shardlist"]]
    theirs = webdataset.WebDataset(urls, shardshuffle=False).decode("pil").to_tuple("jpg", "json")
    readers = {
        "webdataset": lambda: sum(1 for _ in theirs),
        "ours": lambda: sum(1 for _ in labelmill.open_dataset(folder)),
    }
    slow, ours = (len(dataset) / seconds for seconds in race(readers, 5).values())
    print(f"Decoded images a second: webdataset {slow:.0f}, open_dataset {ours:.0f}, {ours / slow:.2f}x")


def main(scratch):
    interfaces = {"cli": command_line, "python": python, "prefect": prefect}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--images", type=int, default=100, help="the size of the small input")
    parser.add_argument("--only", nargs="+", choices=list(jobs("")))
    parser.add_argument("--through", nargs="+", choices=interfaces, default=list(interfaces))
    arguments = parser.parse_args()
    assert FLOWS.keys() <= jobs("").keys()

    if not arguments.only:
        first_minute(arguments, scratch)
    (scratch / "probe").mkdir()
    folders = [str(Path(probe.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ |= {"LABELMILL_PROBE": str(scratch / "probe"), "PYTHONPATH": os.pathsep.join(folders)}
    print(f"| | Through | {arguments.images} images | In models | Memory | Ten times | In models | Memory | Time |")
    for title in arguments.through:
        with interfaces[title](scratch) as (run, lacking):
            last = time_jobs(title, run, lacking, arguments, scratch)
    if (last / "relabel-imagenet").exists():
        reading(last / "relabel-imagenet")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
