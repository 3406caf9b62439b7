"""A saved labeler as the driver sees it: the description in its safetensors header, read without torch."""

from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.relabel.cuts import Pass
from labelmill.storage import files
from labelmill.storage.dataset.index import read_index
from labelmill.storage.model_file import read_metadata
from labelmill.tasks.pipeline.classes import Classes

FORMAT = 1


class SavedLabeler(NamedTuple):
    url: str
    metadata: dict[str, Any]

    @property
    def classes(self) -> Classes:
        return Classes(self.metadata["labels"], self.metadata["names"])


def read_labeler(url: str) -> SavedLabeler | None:
    """A saved labeler's description. None if there is no such file, or it is not a labeler."""
    metadata = read_metadata(url)
    if metadata is None or "labels" not in metadata:
        return None
    if metadata["format"] > FORMAT:
        raise LabelmillError(f"The labeler {url} was made by a newer labelmill. Upgrade to use it.")
    return SavedLabeler(url, metadata)


def describe_features(features: Pass) -> dict[str, Any]:
    return {"model": features.weights.name, "revision": features.weights.revision, "size": features.size}


def find_labeler(path: str, features: Pass, labels: list[str]) -> SavedLabeler:
    """The labeler of a dataset, or in a file, once it is known to suit these features and labels."""
    url = files.absolute(path)
    if not url.endswith(".safetensors"):
        url = files.join(url, read_index(url)["lineage"]["fitted"].get("labeler", "labeler"))
    labeler = read_labeler(url)
    if labeler is None:
        raise LabelmillError(f"labeler.path: {url} is not a labeler.")
    trained = labeler.metadata["features"]
    if (trained["revision"], trained["size"]) != (features.weights.revision, features.size):
        needed = "features.size={size} and features.model={model} (revision {revision})".format_map(trained)
        raise LabelmillError(f"The labeler {url} reads other features. Set {needed}.")
    if unknown := sorted(set(labels) - set(labeler.classes.labels)):
        raise LabelmillError(f"The labeler {url} lacks {len(unknown)} of the source's classes, such as {unknown[0]!r}.")
    return labeler
