"""What a run leaves for the annotation page, even if it then finds nothing: its classes, models, fit and examples."""

import json
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from labelmill.models.shared.weights import Weights
from labelmill.storage import files
from labelmill.storage.plan import spread_over
from labelmill.storage.samples import Sample
from labelmill.tasks.ground.objects.class_list import ListedClass
from labelmill.tasks.ground.objects.examples import LabelledImage
from labelmill.tasks.ground.objects.find import Networks
from labelmill.tasks.metrics.objects import Objects
from labelmill.tasks.pipeline.results import Results
from labelmill.tasks.run import Run

SAVED_RUN = "review/class-list.json"
_FORMAT = 1
_SHARDS = 20


class SavedRun(NamedTuple):
    classes: list[ListedClass]
    networks: Networks
    tiles: int
    fit: str
    candidates: dict[str, str]  # of some work shards, by name
    examples: list[LabelledImage]  # those of its fit, if a person labelled them

    def save(self, output: str) -> None:
        def within(url: str) -> str:
            return url.removeprefix(f"{output}/")

        content = self._asdict() | {"format": _FORMAT, "networks": asdict(self.networks), "fit": within(self.fit)}
        content["candidates"] = {name: within(url) for name, url in self.candidates.items()}
        files.write(f"{output}/{SAVED_RUN}", json.dumps(content, default=np.ndarray.tolist).encode())


def some_candidates(run: Run, found: Results) -> dict[str, str]:
    return {shard.name: found[shard] for shard in spread_over(run.plan.shards, _SHARDS)}


def read_saved_run(output: str) -> SavedRun | None:
    try:
        saved = json.loads(files.read(f"{output}/{SAVED_RUN}"))
    except FileNotFoundError, ValueError:
        return None
    if saved["format"] != _FORMAT:
        return None
    models = {name: Weights(**saved["networks"][name]) for name in ("grounder", "scorer", "backbone")}
    return SavedRun(
        [ListedClass(*one) for one in saved["classes"]],
        Networks(**saved["networks"] | models),
        saved["tiles"],
        files.join(output, saved["fit"]),
        {name: files.join(output, url) for name, url in saved["candidates"].items()},
        [
            LabelledImage(Sample(*sample), checksum, Objects.of([*zip(*objects)]), np.array(known), chosen)
            for sample, checksum, objects, known, chosen in saved["examples"]
        ],
    )
