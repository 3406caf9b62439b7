"""The settings of each subflow of bootstrap-ram."""

from typing import Any

from labelmill.settings.ram import OPENAI_CLIP_16, BootstrapSettings
from labelmill.settings.tags import TagScorerSettings
from labelmill.settings.training import TrainRunSettings
from labelmill.storage.saved import open_model
from labelmill.tasks.chaining import Chain
from labelmill.tasks.ground.grounders import grounder_model
from labelmill.tasks.ram import planning
from labelmill.tasks.run import Run

Values = dict[str, Any]


def models(settings: BootstrapSettings) -> list[str]:
    return list(dict.fromkeys([*planning.models(settings), _scorer(settings), grounder_model(settings.clean.grounder)]))


def _scorer(settings: BootstrapSettings) -> str:
    """The one that cleans. A preset's CLIP is for its tagger alone, because cleaning is not calibrated for it."""
    return TagScorerSettings().model if settings.model.scorer == OPENAI_CLIP_16 else settings.model.scorer


class Bootstrap(Chain):
    def __init__(self, run: Run[BootstrapSettings]) -> None:
        super().__init__(run)
        self._given = run.settings.given()

    def _sections(self, *names: str) -> Values:
        return {name: self._given[name] for name in names if name in self._given}

    def _tagging(self, folder: str, **changed: Values) -> Values:
        run = self.run
        values = self._sections("limit", "read", "write", "decide", "vocabulary", "clean")
        values |= {"source": run.source, "output": f"{run.output}/{folder}"}
        values["scorer"] = {"model": _scorer(run.settings)}
        values["run"] = self._given.get("run", {}) | {"cache": run.cache}  # so that no stage runs twice
        return values | {section: values.get(section, {}) | some for section, some in changed.items()}

    def parsing(self) -> Values:
        return self._tagging("parsed", generate={"enabled": False}, clean={"enabled": False}, write={"tars": True})

    def generating(self, baseline: str) -> Values:
        """Nothing trains on this step, so it needs no tars."""
        return self._tagging(
            "generated", generate={"baseline": baseline}, clean={"enabled": False}, write={"tars": False}
        )

    def cleaning(self, baseline: str) -> Values:
        return self._tagging("cleaned", generate={"baseline": baseline}, write={"tars": True})

    def training(self, source: str, folder: str) -> Values:
        shared = {
            name: value for name, value in self._given.get("run", {}).items() if name in TrainRunSettings.model_fields
        }
        return self._sections("data", "train", "model") | {
            "source": source,
            "output": f"{self.run.output}/{folder}",
            "run": shared,
        }

    def fine_tuning(self, model: str, cleaned: str) -> Values | None:
        settings = self.run.settings.finetune
        if settings.source is None and open_model(model).about["architecture"]["encoder"] is None:
            self.run.note(
                "Fine-tuning was skipped: the encoder is frozen at one resolution, and finetune.source is not set."
            )
            return None
        values = self.training(settings.source or cleaned, "finetuned")
        values["data"] = values.get("data", {}) | {"sources": []}
        values["train"] = values.get("train", {}) | settings.model_dump(include={"epochs", "batch_size", "rate"})
        return values | {"model": {"init": model, "resolution": settings.resolution}}
