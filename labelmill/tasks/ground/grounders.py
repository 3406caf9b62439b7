"""Which detector a setting names, and what its confidences mean."""

from typing import NamedTuple

from labelmill.errors import LabelmillError
from labelmill.models.shared.weights import Weights
from labelmill.storage import files
from labelmill.storage.model_file import SavedModel, find_model, open_model
from labelmill.storage.output import is_ours
from labelmill.tasks.ground.boxes import TRAINED_RUN, FindBoxes, FindBoxesWithDino, FindBoxesWithRun, PhraseSource
from labelmill.tasks.run import Run


class GrounderFamily(NamedTuple):
    """The defaults for one kind of detector."""

    stage: type[FindBoxes]
    floor: float
    formulas: str
    confidence: float  # the threshold with `formulas=confidence`. The others take roots, and so its root.
    relative: bool
    box_confidence: float  # the confidence from which tag-images believes a box

    def threshold(self, formulas: str) -> float:
        return self.confidence if formulas == "confidence" else round(self.confidence**0.5, 2)


OWL = GrounderFamily(FindBoxes, 0.05, "ranks", 0.1521, True, 0.1)
DINO = GrounderFamily(FindBoxesWithDino, 0.15, "confidence", 0.35, False, 0.35)
_RUN = GrounderFamily(FindBoxesWithRun, 0.05, "ranks", 0.25, False, 0.1)
_FAMILIES = {"owlvit": OWL, "owlv2": OWL, "grounding-dino": DINO, "mm-grounding-dino": DINO}


class ChosenGrounder(NamedTuple):
    weights: Weights
    family: GrounderFamily
    kind: str

    def stage(self, sought: PhraseSource, floor: float, per_phrase: int, precision: str) -> FindBoxes:
        return self.family.stage(sought, self.weights, floor, per_phrase, precision)


def get_grounder(run: Run, model: str) -> ChosenGrounder:
    if trained := _trained(model):
        run.models[trained.url] = Weights(trained.url, trained.metadata["id"])
        return ChosenGrounder(run.models[trained.url], _RUN, TRAINED_RUN)
    weights = run.weights(model)
    family = _FAMILIES.get(kind := weights.config().get("model_type", ""))
    if family is None:
        raise LabelmillError(f"The grounder {weights.name} is not OWL-ViT, OWLv2 or (MM) Grounding DINO.")
    return ChosenGrounder(weights, family, kind)


def grounder_model(model: str) -> str:
    """The hub model that a grounder needs: itself, or a trained run's text encoder."""
    trained = _trained(model)
    return trained.metadata["text_encoder"]["name"] if trained else model


def _trained(model: str) -> SavedModel | None:
    return open_model(model, "yolo-world") if find_model(model) or is_ours(files.absolute(model)) else None
