"""Fitted constants. Each file of `calibrations/` holds those of one flow and one set of models, and their origin."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files

Logistic = dict[str, float]
"""A logistic model: a weight for each named input, and "bias"."""


@dataclass(frozen=True)
class Calibration:
    flow: str
    models: list[str]
    fitted_on: str
    method: str
    weights: dict[str, Logistic]

    def basis(self, models: Collection[str]) -> str:
        """For the report: whether the scores of a run with these models can be taken at their word."""
        if others := [model for model in models if model not in self.models]:
            cause = f"{' and '.join(others)}: the weights were fitted for {' and '.join(self.models)}"
            return f"Scores are not calibrated for {cause}. Check the threshold with `labelmill evaluate`."
        return f"Scores use a calibration that was measured for these models, on {self.fitted_on}."


def nearest_calibration(flow: str, models: Collection[str]) -> Calibration:
    """The flow's calibration that has most of these models. Of equals, the first by its file's name."""
    paths = sorted(files(__package__).joinpath("calibrations").iterdir(), key=lambda path: path.name)
    known = (Calibration(**json.loads(path.read_text("utf-8"))) for path in paths if path.name.endswith(".json"))
    return max((one for one in known if one.flow == flow), key=lambda one: len(set(one.models) & set(models)))
