"""A trained model as the driver sees it: the description in its safetensors header, read without torch."""

import json
from typing import Any, NamedTuple, TypedDict

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.dataset.index import Lineage
from labelmill.storage.output import is_ours

FORMAT = 1
MODEL_FILE = "model.safetensors"


class ModelMetadata(TypedDict, total=False):
    """The description in a model's header. Every model has the first six fields."""

    format: int
    kind: str  # "classifier", "yolo-world" or "ram"
    id: str
    classes: list[str]
    architecture: dict
    lineage: Lineage
    metrics: dict[str, float]
    init: str | None  # the id of the model that it started from
    maps: str  # a classifier's: the fingerprint of its label maps
    # A detector's:
    text_encoder: dict
    prompts: list[str]
    blank: bool  # whether a blank prompt follows the others
    resolution: int
    # A tagger's:
    scorer: dict
    templates: int
    tokenizer: str
    phrase_bank: str
    open_threshold: float  # for a tag that it was not trained on


class SavedModel(NamedTuple):
    url: str
    metadata: ModelMetadata


def read_metadata(url: str) -> Any:
    """The description in a safetensors header. None if the file is missing, or not labelmill's."""
    try:
        length = int.from_bytes(files.read(url, 0, 8), "little")
        return json.loads(json.loads(files.read(url, 8, 8 + min(length, 1 << 26)))["__metadata__"]["labelmill"])
    except FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError:
        return None


def find_model(location: str) -> SavedModel | None:
    """The model in a run's folder, or in a file. None if there is none."""
    url = files.absolute(location)
    url = url if url.endswith(".safetensors") else f"{url}/{MODEL_FILE}"
    metadata = read_metadata(url)
    if metadata is None or "kind" not in metadata:
        return None
    if metadata["format"] > FORMAT:
        raise LabelmillError(f"{url} has format {metadata['format']}, and labelmill reads up to {FORMAT}. Upgrade it.")
    return SavedModel(url, metadata)


def open_model(location: str, kind: str | None = None) -> SavedModel:
    model = find_model(location)
    if model is None:
        folder = files.absolute(location)
        if files.describe(f"{folder}/index.json"):
            cause = "it is a dataset"
        elif is_ours(folder):
            cause = "its training has not finished, or its model is damaged"
        elif files.describe(folder):
            cause = "labelmill did not make it. For published weights, see `labelmill import`"
        else:
            cause = "it does not exist"
        raise LabelmillError(f"{location} is not a trained model: {cause}.")
    if kind not in (None, model.metadata["kind"]):
        raise LabelmillError(f"{location} is a {model.metadata['kind']} model, and a {kind} model is needed.")
    return model


def replace_model(folder: str, data: bytes, new_id: str) -> None:
    """Publish a model, which is a training run's commit. The one that was there moves to `earlier`."""
    before = find_model(folder)
    if before and before.metadata["id"] != new_id:
        files.write(f"{folder}/earlier/{before.metadata['id']}.safetensors", files.read(before.url))
    files.write(f"{folder}/{MODEL_FILE}", data)
