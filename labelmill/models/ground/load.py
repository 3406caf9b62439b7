"""Load the grounder for a kind of model."""

from labelmill.models.ground.dino import DinoGrounder
from labelmill.models.ground.grounder import Grounder
from labelmill.models.ground.owl import OwlGrounder
from labelmill.models.shared.device import Placement


def load_grounder(folder: str, model_type: str, placement: Placement) -> Grounder:
    return (OwlGrounder if model_type.startswith("owl") else DinoGrounder)(folder, placement)
