"""The steps of label-check-train between its two subflows."""

import json
from typing import Any

from labelmill.errors import LabelmillError
from labelmill.settings.gated import GatedSettings
from labelmill.storage import files
from labelmill.storage.coco import read_json
from labelmill.storage.dataset import Dataset
from labelmill.tasks.chaining import Chain
from labelmill.tasks.evaluation.boxes import read_instances
from labelmill.tasks.evaluation.evaluating import evaluate
from labelmill.tasks.evaluation.labels import shown
from labelmill.tasks.run import FlowRun


class Gate(Chain):
    def __init__(self, run: FlowRun[GatedSettings]) -> None:
        gate = run.settings.gate
        if gate.truth is None:
            raise LabelmillError(
                "Set gate.truth to human labels for some of the images: COCO instances, or ReaL's lists."
            )
        # A wrong file is found now, and not after the labelling.
        if run.settings.steps.engine == "relabel-imagenet":
            read_json(files.absolute(gate.truth))
        else:
            read_instances(gate.truth, gate.aliases, gate.ignore)
        super().__init__(run)

    def _values(self, source: str, folder: str, shared: tuple[str, ...], own: dict[str, Any]) -> dict[str, Any]:
        given = self.run.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        values = {name: given[name] for name in shared if name in given}
        values |= {name: values.get(name, {}) | section for name, section in own.items()}
        return values | {"source": source, "output": f"{self.run.output}/{folder}"}

    def labelling(self) -> dict[str, Any]:
        return self._values(
            self.run.source, "dataset", ("limit", "read", "run", "decide"), self.run.settings.steps.label
        )

    def check(self, folder: str) -> dict[str, Any]:
        """Returns the trainer's settings, which name the very version that passed."""
        dataset, gate = Dataset(folder), self.run.settings.gate
        figures, _ = evaluate(folder, gate.truth, None, gate.aliases, gate.ignore)
        needed = {"precision": gate.precision, "recall": gate.recall}
        passed = all((figures[name] or 0) >= least for name, least in needed.items())
        version = dataset.index["version"]
        checked = {"version": version, "published": dataset.index["published"], "passed": passed, "needed": needed}
        files.write(f"{self.run.output}/gate.json", json.dumps(checked | {"figures": figures}, indent=1).encode())
        measured = " and ".join(f"{name} {shown(figures[name])} (needs {least})" for name, least in needed.items())
        if not passed:
            raise LabelmillError(
                f"Version {version} of {folder} has {measured}, so nothing was trained. Any earlier model stays."
            )
        self.run.note(f"Version {version} passed the gate, with {measured}.")
        return self._values(
            f"{folder}/index-{version}.json", "trained", ("run", "train"), self.run.settings.steps.train
        )
