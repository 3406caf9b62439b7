"""`labelmill import`: a run's folder from published weights."""

import torch

from labelmill.errors import LabelmillError
from labelmill.models.ram.importing import is_ram
from labelmill.models.shared.saving import read_foreign, to_bytes
from labelmill.models.yolo_world.importing import is_yolo_world
from labelmill.storage import files
from labelmill.storage.model_file import FORMAT, replace_model
from labelmill.storage.output import claim
from labelmill.storage.plan import Owner, check_owner, save_plan
from labelmill.tasks.train.ram.weights_import import imported_tagger
from labelmill.tasks.train.yolo_world.weights_import import imported_detector


def import_weights(path: str, output: str, tags: str | None = None, thresholds: str | None = None) -> str:
    """Make a run's folder of published weights. Returns the kind of model."""
    url, output = files.absolute(path), files.absolute(output)
    check_owner(output, "import")
    entry = files.describe(url, retry_seconds=0)
    if entry is None or entry.is_folder:
        raise LabelmillError(f"There is no file {url}.")
    try:
        weights = read_foreign(data := files.read(url))
        if is_yolo_world(weights):
            tensors, metadata = imported_detector(weights)
        elif is_ram(weights):
            tensors, metadata = imported_tagger(weights, tags, thresholds)
        else:
            raise LabelmillError("It is neither YOLO-World nor RAM.")
    except LabelmillError as error:
        raise LabelmillError(f"{url}: {error}") from None
    per_tag = tensors.get("thresholds", torch.empty(0)).tolist()
    name = files.fingerprint([files.fingerprint(data), metadata, per_tag])[:12]
    metadata |= {"format": FORMAT, "id": name, "lineage": {"flow": "import", "source": url}}
    with claim(output):
        save_plan(Owner(output, "import", url, preset="", trial=False))
        replace_model(output, to_bytes(tensors, metadata), name)
    return metadata["kind"]
