"""A data engine for vision: weakly labelled images in, WebDataset training shards out."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Imported on first use, so that a trainer who reads a dataset does not pay for Prefect, Ray or torch.
_PUBLIC = {
    "open_dataset": "labelmill.storage.dataset",
    "relabel_imagenet": "labelmill.flows.launch",
    "ground_captions": "labelmill.flows.launch",
    "tag_images": "labelmill.flows.launch",
    "train_ram": "labelmill.flows.launch",
    "bootstrap_ram": "labelmill.flows.launch",
    "train_classifier": "labelmill.flows.launch",
    "label_check_train": "labelmill.flows.launch",
    "train_yolo_world": "labelmill.flows.launch",
    "load_predictor": "labelmill.tasks.prediction.predicting",
    "predict": "labelmill.tasks.prediction.predicting",
    "evaluate": "labelmill.tasks.evaluation.evaluating",
    "export": "labelmill.tasks.exporting",
    "verify": "labelmill.storage.verify",
    "LabelmillError": "labelmill.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'labelmill' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
