"""A data engine for vision: weakly labelled images in, WebDataset training shards out.

Every flow is a function here, such as `relabel_imagenet`. To read the code, start at `labelmill.flows.ground`.
"""

from importlib import import_module, util
from typing import Any

__version__ = "0.4.0"

# Imported on first use, so that a trainer who reads a dataset does not pay for Prefect, Ray or torch.
_PUBLIC = {
    "open_dataset": "labelmill.storage.dataset.reader",
    "verify": "labelmill.storage.dataset.verify",
    "load_predictor": "labelmill.tasks.predict.command",
    "predict": "labelmill.tasks.predict.command",
    "evaluate": "labelmill.tasks.evaluate.command",
    "export": "labelmill.tasks.export.command",
    "LabelmillError": "labelmill.errors",
}


def __getattr__(name: str) -> Any:
    if name in _PUBLIC:
        return getattr(import_module(_PUBLIC[name]), name)
    if name == "__all__" or not (name.startswith("_") or util.find_spec(f"labelmill.{name}")):
        entries = import_module("labelmill.settings.registry").FLOWS
        flows = {flow.replace("-", "_"): entry for flow, entry in entries.items()}
        if name == "__all__":
            return [*_PUBLIC, *flows]
        if name in flows:
            return import_module("labelmill.flows.runtime.launch").python_function(flows[name])
    raise AttributeError(f"module 'labelmill' has no attribute {name!r}")
