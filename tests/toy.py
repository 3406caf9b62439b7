"""A whole engine in one file, with a trivial model. Importing it registers it. Its stage can be made slow, or to fail.

python -m tests.toy '{"source": ..., "output": ...}'
"""

import json
import os
import signal
import sys
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

import labelmill
from labelmill.errors import LabelmillError
from labelmill.settings.base import LabellingSettings, Section
from labelmill.settings.registry import Engine, register
from labelmill.storage.dataset.records import Verdict
from labelmill.tasks.metrics.figures import Evaluation, figure_lines
from labelmill.tasks.metrics.intervals import interval_figures
from labelmill.tasks.pipeline.stage import Stage


class Behaviour(Section):
    threshold: float = 0.5
    least_redness: float = 0  # images under it are rejected
    journal: str | None = None  # a folder; each batch appends a line of JSON to `batches` in it
    seconds: float = 0  # per image
    poison: str = "nothing"  # ids that hold this kill their worker
    broken: str = "nothing"  # ids that hold this raise an exception
    hang_on: str = "nothing"
    die_once_on: str | None = None
    largest_batch: int = 1000
    with_torch: bool = False
    without_images: bool = False  # then the stage counts as long enough for an actor on each CPU


class ToySettings(LabellingSettings):
    """Say how red each image is."""

    toy: Behaviour = Behaviour()


@dataclass
class Redness(Stage):
    name: ClassVar = "redness"
    title: ClassVar = "Measure redness"
    columns: ClassVar = [("redness", pa.float64())]

    behaviour: Behaviour

    def identity(self):
        return self.name

    def load(self):
        if self.behaviour.with_torch:
            import_module("torch")

    def prepare(self, sample, row, image):
        return image.getpixel((0, 0))[0] / 255 if image else 0

    def process(self, batch):
        behaviour, ids, started = self.behaviour, [item.sample.id for item in batch], time.time()
        if len(batch) > behaviour.largest_batch:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if any(behaviour.broken in name for name in ids):
            raise ValueError("the model is broken")
        if behaviour.die_once_on in ids and not Path(behaviour.journal, "died").exists():
            Path(behaviour.journal, "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if any(behaviour.poison in name for name in ids):
            os.kill(os.getpid(), signal.SIGKILL)
        if behaviour.hang_on in ids:
            time.sleep(3600)
        time.sleep(behaviour.seconds * len(batch))
        if behaviour.journal:
            self._note(ids, started)
        return [{"redness": item.prepared} for item in batch]

    def _note(self, ids, started):
        import ray

        context = ray.get_runtime_context()
        entry = {"ids": ids, "start": started, "end": time.time(), "pid": os.getpid(), "node": context.get_node_id()}
        entry |= {"gpus": ray.get_gpu_ids(), "threads": os.environ["OMP_NUM_THREADS"]}
        with open(f"{self.behaviour.journal}/batches", "a") as journal:
            journal.write(json.dumps(entry) + "\n")


class Blind(Redness):
    reads_images = False


def _steps(run):
    from labelmill.flows.runtime.define import stage_step, step
    from labelmill.tasks.cluster import pool
    from labelmill.tasks.pipeline.decide import Decider
    from labelmill.tasks.pipeline.plan import make_plan, survey
    from labelmill.tasks.pipeline.publish import publish

    found = step("Survey", survey)(run, "label")
    step("Plan", make_plan)(run, found)
    classes, threshold = ["red", *found.labels], run.settings.toy.threshold
    indices = {name: index for index, name in enumerate(classes)}
    del found

    def decide(sample, row):
        if row["redness"] < run.settings.toy.least_redness:
            return Verdict(reason="it is not red enough")
        labels = [{"name": sample.label, "index": indices[sample.label], "score": 1.0, "source": "original"}]
        red = {"name": "red", "index": 0, "score": row["redness"], "source": "region"}
        return Verdict([*labels, red] if row["redness"] >= threshold else labels, fields={"redness": row["redness"]})

    if blind := run.settings.toy.without_images:
        pool._SAMPLES_WORTH_NEW_ACTORS = 1
    redness = stage_step(run, (Blind if blind else Redness)(run.settings.toy))
    decider = Decider([redness], ["redness"], decide, classes, indices, threshold, fields=Redness.columns)
    return step("Publish", publish)(run, decider)


def __getattr__(name):
    """The flow is made on demand, so that the workers do not import Prefect."""
    if name != "flow":
        raise AttributeError(name)
    from labelmill.flows.runtime.define import declared_flow

    return declared_flow("toy", Redness)(_steps)


def models(settings):
    return []


def evaluate(dataset, request):
    """The truth is a JSON list of the ids of the red images."""
    truth = set(json.loads(Path(request.truth).read_text()))
    found = {row["id"] for row in dataset.annotations() if row["redness"] >= (request.threshold or 0.5)}
    figures = {"precision": len(found & truth) / len(found), "recall": len(found & truth) / len(truth)}
    per_image = [[name in some for some in (found & truth, found, found & truth, truth)] for name in found | truth]
    return Evaluation(figures | interval_figures(per_image), figure_lines(figures))


register(Engine("toy", ToySettings, "tests.toy", evaluator="tests.toy:evaluate", trainer="train-classifier"))


def run_toy(source, output, **settings):
    return labelmill.toy(source, output, **settings)


if __name__ == "__main__":
    from tests import toy

    try:
        print(*toy.run_toy(**json.loads(sys.argv[1])).lines(), sep="\n")
    except LabelmillError as error:
        sys.exit(f"labelmill: {error}")
