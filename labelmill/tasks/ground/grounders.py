"""Which detector a setting names, and what its confidences mean."""

from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.weights import Weights
from labelmill.storage import files
from labelmill.storage.output import is_ours
from labelmill.storage.saved import SavedModel, find_model, open_model
from labelmill.tasks.ground.boxes import FindBoxes, FindBoxesWithDino, FindBoxesWithRun, Sought
from labelmill.tasks.run import Run


class Family(NamedTuple):
    """The defaults for one kind of detector."""

    stage: type[FindBoxes]
    floor: float
    formulas: str
    confidence: float  # the threshold with `formulas=confidence`. The others take roots, and so its root.
    relative: bool
    box_confidence: float  # the confidence from which tag-images believes a box

    def threshold(self, formulas: str) -> float:
        return self.confidence if formulas == "confidence" else round(self.confidence**0.5, 2)


OWL = Family(FindBoxes, 0.05, "ranks", 0.1521, True, 0.1)
DINO = Family(FindBoxesWithDino, 0.15, "confidence", 0.35, False, 0.35)
_RUN = Family(FindBoxesWithRun, 0.05, "ranks", 0.25, False, 0.1)
_FAMILIES = {"owlvit": OWL, "owlv2": OWL, "grounding-dino": DINO, "mm-grounding-dino": DINO}


class Grounder(NamedTuple):
    weights: Weights
    family: Family

    def stage(self, sought: Sought, floor: float, per_phrase: int, precision: str) -> FindBoxes:
        return self.family.stage(sought, self.weights, floor, per_phrase, precision)


def get_grounder(run: Run, model: str) -> Grounder:
    if trained := _trained(model):
        run.models[trained.url] = Weights(trained.url, trained.about["id"])
        return Grounder(run.models[trained.url], _RUN)
    weights = run.weights(model)
    family = _FAMILIES.get(weights.config().get("model_type", ""))
    if family is None:
        raise LabelmillError(f"The grounder {weights.name} is not OWL-ViT, OWLv2 or (MM) Grounding DINO.")
    return Grounder(weights, family)


def grounder_model(model: str) -> str:
    """What has to be downloaded for it."""
    trained = _trained(model)
    return trained.about["text_encoder"]["name"] if trained else model


def _trained(model: str) -> SavedModel | None:
    return open_model(model, "yolo-world") if find_model(model) or is_ours(files.absolute(model)) else None
