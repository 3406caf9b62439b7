"""A saved labeler as the driver sees it: the description in its safetensors header, read without torch."""

from typing import Any, NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.recipes import Pass
from labelmill.storage import files
from labelmill.storage.index import read_index
from labelmill.storage.saved import read_about
from labelmill.tasks.classes import Classes

FORMAT = 1


class SavedLabeler(NamedTuple):
    url: str
    about: dict[str, Any]

    @property
    def classes(self) -> Classes:
        return Classes(self.about["labels"], self.about["names"])


def read_labeler(url: str) -> SavedLabeler | None:
    """None if there is no such file, or it is not a labeler."""
    about = read_about(url)
    if about is None or "labels" not in about:
        return None
    if about["format"] > FORMAT:
        raise LabelmillError(f"The labeler {url} was made by a newer labelmill. Upgrade to use it.")
    return SavedLabeler(url, about)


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
    trained = labeler.about["features"]
    if (trained["revision"], trained["size"]) != (features.weights.revision, features.size):
        raise LabelmillError(
            f"The labeler {url} reads other features. Set features.size={trained['size']} and "
            f"features.model={trained['model']} (revision {trained['revision']})."
        )
    if unknown := sorted(set(labels) - set(labeler.classes.labels)):
        raise LabelmillError(f"The labeler {url} lacks {len(unknown)} of the source's classes, such as {unknown[0]!r}.")
    return labeler
