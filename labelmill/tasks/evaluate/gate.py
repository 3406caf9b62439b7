"""The steps of label-check-train between its two subflows."""

import json

from labelmill.errors import LabelmillError
from labelmill.settings.base import Sections
from labelmill.settings.gated import GatedSettings, GateSettings
from labelmill.storage import files
from labelmill.storage.dataset.index import read_index
from labelmill.storage.sources.coco import read_json
from labelmill.tasks.evaluate.command import evaluate
from labelmill.tasks.metrics.figures import EvaluationRequest, shown
from labelmill.tasks.metrics.names import read_instances
from labelmill.tasks.run import FlowRun


def check_truth(gate: GateSettings) -> None:
    """Find a wrong file now, and not after the labelling."""
    if gate.truth is None:
        raise LabelmillError("Set gate.truth to human labels for some of the images: COCO instances, or ReaL's lists.")
    if not isinstance(read_json(files.absolute(gate.truth)), list):
        read_instances(EvaluationRequest(gate.truth, aliases=gate.aliases))


def labelling_settings(run: FlowRun[GatedSettings]) -> Sections:
    return _settings(run, run.source, "dataset", ("limit", "read", "run", "decide"), run.settings.steps.label)


def training_settings(run: FlowRun[GatedSettings], dataset: str) -> Sections:
    return _settings(run, dataset, "trained", ("run", "train"), run.settings.steps.train)


def _settings(run: FlowRun, source: str, folder: str, shared: tuple[str, ...], own: Sections) -> Sections:
    given = run.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    values = {name: given[name] for name in shared if given.get(name)}
    values |= {name: values.get(name, {}) | section for name, section in own.items()}
    return values | {"source": source, "output": f"{run.output}/{folder}"}


def check_dataset(run: FlowRun[GatedSettings], folder: str) -> str:
    """Raise unless the dataset passes the gate. Returns the index of the very version that passed."""
    index, gate = read_index(folder), run.settings.gate
    figures, _ = evaluate(folder, str(gate.truth), None, gate.aliases, gate.ignore)
    needed = {"precision": gate.precision, "recall": gate.recall}
    passed = all((figures[name] or 0) >= least for name, least in needed.items())
    version = index["version"]
    checked = {"version": version, "published": index["published"], "passed": passed, "needed": needed}
    files.write(f"{run.output}/gate.json", json.dumps(checked | {"figures": figures}, indent=1).encode())
    measured = " and ".join(f"{name} {shown(figures[name])} (needs {least})" for name, least in needed.items())
    if not passed:
        raise LabelmillError(f"Version {version} of {folder} has {measured}, so nothing was trained.")
    run.note(f"Version {version} passed the gate, with {measured}.")
    return f"{folder}/index-{version}.json"
