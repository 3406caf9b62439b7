"""The steps of label-check-train between its two subflows."""

import json

from labelmill.errors import LabelmillError
from labelmill.settings.base import Sections
from labelmill.settings.gated import GatedSettings, GateSettings
from labelmill.storage import files
from labelmill.storage.dataset.reader import Dataset, open_dataset
from labelmill.storage.plan import load_plan
from labelmill.storage.sources.coco import read_json
from labelmill.tasks.evaluate.command import evaluate
from labelmill.tasks.evaluate.drift import Baseline, Drift, baseline_of, measure_drift, old_and_new
from labelmill.tasks.metrics.figures import EvaluationRequest, shown
from labelmill.tasks.metrics.names import read_instances
from labelmill.tasks.run import FlowRun

_ENOUGH_NEW_IMAGES = 30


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
    dataset, gate, url = open_dataset(folder), run.settings.gate, f"{run.output}/gate.json"
    figures, _ = evaluate(folder, str(gate.truth), None, gate.aliases, gate.ignore)
    baseline = read_json(url).get("baseline") if files.describe(url) else None
    drifts, next_baseline = _drift(dataset, baseline)
    needed, intervals = {"precision": gate.precision, "recall": gate.recall}, figures["intervals"]
    lows = {name: (intervals[name] or [0])[0] for name in needed}
    measured = " and ".join(
        f"{name} {shown(figures[name])} (at least {lows[name]:.3f}; needs {least})" for name, least in needed.items()
    )

    faults = []
    if (scored := figures["labels_scored"]) < gate.min_labels:
        faults.append(f"The truth scores only {scored:,} of its labels, and gate.min_labels is {gate.min_labels}.")
    if any(lows[name] < least for name, least in needed.items()):
        faults.append(f"It has {measured}.")
    for name, drift in drifts.items():
        if drift.significant and drift.change > getattr(gate, name):
            faults.append(f"The new images have drifted: {drift.told}. To accept that, run once with gate.{name}=1.")

    version = dataset.index["version"]
    checked = {"version": version, "published": dataset.index["published"], "passed": not faults, "faults": faults}
    checked |= {"needed": needed, "figures": figures, "drift": {name: one._asdict() for name, one in drifts.items()}}
    files.write(url, json.dumps(checked | {"baseline": baseline if faults else next_baseline}, indent=1).encode())
    if faults:
        outcome = "so nothing was trained. Any earlier model stays."
        raise LabelmillError(f"Version {version} of {folder} did not pass the gate, {outcome} {' '.join(faults)}")
    run.note(f"Version {version} passed the gate, with {measured}.")
    return f"{folder}/index-{version}.json"


def _drift(dataset: Dataset, baseline: Baseline | None) -> tuple[dict[str, Drift], Baseline]:
    """The new images' drift, and the baseline if they pass. A few stay new, until they are enough to show one."""
    if (plan := load_plan(dataset.folder)) is None:
        raise LabelmillError(f"{dataset.folder} has no images to train on. Run again without write.tars=false.")
    if baseline is None:
        return {}, baseline_of(dataset, plan)
    old, new = old_and_new(dataset, plan, baseline)
    drifts = measure_drift(old, new)
    judged = new.kept + new.rejected >= _ENOUGH_NEW_IMAGES or any(one.significant for one in drifts.values())
    return drifts, baseline_of(dataset, plan) if judged or not old.kept else baseline
