"""The settings of each subflow of bootstrap-ram."""

from labelmill.settings.base import Sections
from labelmill.settings.bootstrap import BootstrapSettings
from labelmill.settings.ram import OPENAI_CLIP_16
from labelmill.settings.tags import TagScorerSettings
from labelmill.settings.training import TrainRunSettings
from labelmill.storage.model_file import open_model
from labelmill.tasks.ground.grounders import grounder_model
from labelmill.tasks.run import Run
from labelmill.tasks.train.ram import setup as ram


def models(settings: BootstrapSettings) -> list[str]:
    return list(dict.fromkeys([*ram.models(settings), _scorer(settings), grounder_model(settings.clean.grounder)]))


def _scorer(settings: BootstrapSettings) -> str:
    """The scorer that cleans. A preset's CLIP is for its tagger alone, because cleaning is not calibrated for it."""
    return TagScorerSettings().model if settings.model.scorer == OPENAI_CLIP_16 else settings.model.scorer


class Bootstrap:
    def __init__(self, run: Run[BootstrapSettings]) -> None:
        self.run, self._given = run, run.settings.explicit()

    def _sections(self, *names: str) -> Sections:
        return {name: self._given[name] for name in names if name in self._given}

    def _tagging(self, folder: str, **changed: Sections) -> Sections:
        run = self.run
        values = self._sections("limit", "read", "write", "decide", "vocabulary", "clean")
        values |= {"source": run.source, "output": f"{run.output}/{folder}"}
        values["scorer"] = {"model": _scorer(run.settings)}
        values["run"] = self._given.get("run", {}) | {"cache": run.cache}  # so that no stage runs twice
        return values | {section: values.get(section, {}) | some for section, some in changed.items()}

    def parsing(self) -> Sections:
        return self._tagging("parsed", generate={"enabled": False}, clean={"enabled": False}, write={"tars": True})

    def generating(self, baseline: str) -> Sections:
        """The settings of generation. Nothing trains on its result, so it writes no tars."""
        generate = {"baseline": baseline}
        return self._tagging("generated", generate=generate, clean={"enabled": False}, write={"tars": False})

    def cleaning(self, baseline: str) -> Sections:
        return self._tagging("cleaned", generate={"baseline": baseline}, write={"tars": True})

    def training(self, source: str, folder: str) -> Sections:
        run = self._given.get("run", {}).items()
        shared = {name: value for name, value in run if name in TrainRunSettings.model_fields}
        output = f"{self.run.output}/{folder}"
        return self._sections("data", "train", "model") | {"source": source, "output": output, "run": shared}

    def fine_tuning(self, model: str, cleaned: str) -> Sections | None:
        settings = self.run.settings.finetune
        if settings.source is None and open_model(model).metadata["architecture"]["encoder"] is None:
            self.run.note("Fine-tuning was skipped: the encoder is frozen, and finetune.source is not set.")
            return None
        values = self.training(settings.source or cleaned, "finetuned")
        values["data"] = values.get("data", {}) | {"sources": []}
        values["train"] = values.get("train", {}) | settings.model_dump(include={"epochs", "batch_size", "rate"})
        return values | {"model": {"init": model, "resolution": settings.resolution}}
