"""A trained model as the driver sees it: the description in its safetensors header, read without torch."""

import json
from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.output import is_ours

FORMAT = 1
MODEL_FILE = "model.safetensors"


class SavedModel(NamedTuple):
    url: str
    about: dict[str, Any]  # always has "format", "kind", "id" and "classes"


def read_about(url: str) -> dict[str, Any] | None:
    """None if there is no such file, or labelmill did not write it."""
    try:
        length = int.from_bytes(files.read(url, 0, 8), "little")
        return json.loads(json.loads(files.read(url, 8, 8 + min(length, 1 << 26)))["__metadata__"]["labelmill"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
        return None


def find_model(location: str) -> SavedModel | None:
    """`location` is a run's folder, or a model's file."""
    url = files.absolute(location)
    url = url if url.endswith(".safetensors") else f"{url}/{MODEL_FILE}"
    about = read_about(url)
    if about is None or "kind" not in about:
        return None
    if about["format"] > FORMAT:
        raise LabelmillError(
            f"{url} has format {about['format']}, and this labelmill reads up to {FORMAT}. Upgrade it."
        )
    return SavedModel(url, about)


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
    if kind not in (None, model.about["kind"]):
        raise LabelmillError(f"{location} is a {model.about['kind']} model, and a {kind} model is needed.")
    return model


def replace_model(folder: str, data: bytes, new_id: str) -> None:
    """This is a run's commit. The model that was there moves to `earlier`."""
    before = find_model(folder)
    if before and before.about["id"] != new_id:
        files.write(f"{folder}/earlier/{before.about['id']}.safetensors", files.read(before.url))
    files.write(f"{folder}/{MODEL_FILE}", data)
