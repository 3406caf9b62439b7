"""`labelmill import`, and `labelmill export` of a model."""

from collections.abc import Sequence

from labelmill.errors import LabelmillError
from labelmill.models.ram.importing import is_ram
from labelmill.models.saving import read_foreign, to_bytes
from labelmill.models.yolo_world.importing import is_yolo_world
from labelmill.storage import files
from labelmill.storage.output import claim
from labelmill.storage.plan import Plan, plan_of_flow, save_plan
from labelmill.storage.replacing import check_replaceable, replace_file
from labelmill.storage.saved import FORMAT, open_model, replace_model
from labelmill.tasks.ram import exchange as taggers
from labelmill.tasks.yolo_world import exchange as detectors


def import_weights(path: str, output: str, tags: str | None = None, thresholds: str | None = None) -> str:
    """Make a run's folder of published weights. Returns the kind of model."""
    url, output = files.absolute(path), files.absolute(output)
    plan_of_flow(output, "import")
    entry = files.describe(url, patience=0)
    if entry is None or entry.is_folder:
        raise LabelmillError(f"There is no file {url}.")
    try:
        weights = read_foreign(files.read(url))
        if is_yolo_world(weights):
            tensors, about = detectors.imported(weights)
        elif is_ram(weights):
            tensors, about = taggers.imported(weights, tags, thresholds)
        else:
            raise LabelmillError("It is neither YOLO-World nor RAM.")
    except LabelmillError as error:
        raise LabelmillError(f"{url}: {error}") from None
    name = files.fingerprint(to_bytes(tensors, about))[:12]
    about |= {"format": FORMAT, "id": name, "lineage": {"flow": "import", "source": url}}
    with claim(output):
        save_plan(Plan(output, "import", url, "", [], [], 0, False))
        replace_model(output, to_bytes(tensors, about), name)
    return about["kind"]


def export_onnx(run: str, output: str, prompts: Sequence[str], side: int | None) -> str:
    """`output` is a `.onnx` file, or a folder for `model.onnx`. Returns the file."""
    url = files.absolute(output if output.endswith(".onnx") else f"{output}/model.onnx")
    model = open_model(run, detectors.KIND)
    check_replaceable(url)
    replace_file(url, detectors.checked_onnx(model, list(prompts), side))
    return url
