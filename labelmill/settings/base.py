"""Settings that flows share. The command line, the Prefect form and the Python call all use these."""

import difflib
import os
import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from labelmill.errors import LabelmillError
from labelmill.settings.forms import suit_a_form

Preset = Literal["cpu", "gpu", "paper"]
_WITHOUT_CREDENTIALS = r"^(?![a-zA-Z0-9]+://([^/]*@|[^/]*:[^/0-9].*@|.*\?))"


def _refuse_credentials(location: str) -> str:
    if not re.match(_WITHOUT_CREDENTIALS, location):
        raise ValueError("a URL may hold no credentials and no query; set them in the environment instead")
    return location


def _at_commas(texts: list[str]) -> list[str]:
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


Location = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    AfterValidator(_refuse_credentials),
    # The pattern makes a Prefect server refuse such a URL too, before it stores the run's parameters.
    WithJsonSchema({"type": "string", "pattern": _WITHOUT_CREDENTIALS}),
]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Names = Annotated[list[str], BeforeValidator(lambda value: _at_commas([value]) if isinstance(value, str) else value)]
# Prefect's form makes one item of "dog, cat". Unlike a class's name, a phrase that is wrong would go unnoticed.
Phrases = Annotated[Names, AfterValidator(_at_commas)]
Sections = dict[str, Any]  # settings before they are parsed: a dictionary per section
Precision = Literal["auto", "float32", "bfloat16"]


def usual_batch_size(on_gpu: bool) -> int:
    return 32 if on_gpu else 4


def by_preset(default: Any) -> Any:
    """A setting that presets change. A form is given no default for it, or the form would overrule the preset."""
    return Field(default, json_schema_extra=lambda schema: schema.pop("default", None))  # type: ignore[arg-type]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, json_schema_extra=suit_a_form
    )


class Settings(Section):
    """Some sections, and perhaps a few values of its own."""

    @classmethod
    def parse(cls, values: Sections) -> Self:
        sections = {name for name, field in cls.model_fields.items() if isinstance(field.default, Section)}
        try:
            return cls(**{name: value for name, value in values.items() if value is not None or name not in sections})
        except ValidationError as failure:
            raise LabelmillError(" ".join(cls._explain(error) for error in failure.errors()[:3])) from None

    @classmethod
    def names(cls) -> dict[str, Any]:
        """Every `section.key`, with its declaration."""
        return {
            f"{section}.{key}": declared
            for section, field in cls.model_fields.items()
            if isinstance(field.default, Section)
            for key, declared in type(field.default).model_fields.items()
        }

    @classmethod
    def _explain(cls, error: Any) -> str:
        """One validation error in plain words. It leaves out the value, which may be a secret."""
        name = ".".join(map(str, error["loc"]))
        if error["type"] != "extra_forbidden":
            return f"Bad setting {name}: {error['msg'].removeprefix('Value error, ')}."
        if isinstance(error["input"], dict) and error["input"]:
            name += f".{next(iter(error['input']))}"
        close = difflib.get_close_matches(name, cls.names(), n=1, cutoff=0.5)
        return f"There is no setting {name}." + (f" Did you mean {close[0]}?" if close else "")

    def explicit(self) -> Sections:
        return self.model_dump(mode="json", exclude_unset=True)


class ReadSettings(Section):
    images: Location | None = None
    """Where relative paths start. By default a table's own folder, or `images` beside COCO JSON."""
    path_column: str | None = None
    """A table's column of image paths, if it is not `path`; or Parquet's column of image bytes."""
    label_column: str | None = None
    """A table's column of labels, if it is not `label`."""
    caption_column: str | None = None
    """A table's column of captions, or their field in a `.json` beside each image, if it is not `caption`."""
    class_names: Location | None = None
    """A list of names, such as a text file with one per line, for labels that are numbers from 0."""
    encoding: str = "utf-8-sig"
    """The encoding of text files. The default reads UTF-8 with or without a byte-order mark."""


class ClusterSettings(Section):
    address: Location | None = None
    """A Ray cluster: `auto`, `HOST:PORT` or `ray://HOST:PORT`. By default RAY_ADDRESS, or else this machine."""
    precision: Precision = "auto"
    """`auto` is bfloat16 where the hardware has it, else float32; and int8 in OWL and the scorer on some CPUs."""
    seed: int = 0
    """Seeds the shuffle, the sample that `limit` takes, and training."""
    max_unreadable: Fraction = 0.5
    """The run fails, and publishes nothing, if a larger share of the samples cannot be read."""


class RunSettings(ClusterSettings):
    workers: Count | None = None
    """How many Ray actors hold the models. By default one per GPU, or a few per node without GPUs."""
    batch_size: Count | None = None
    """Images per pass: 32 on a GPU and 4 on a CPU by default. It is halved when memory runs out."""
    cache: Location | None = None
    """Where stage results are kept, so that outputs can share them. By default `cache` in the output."""
    shard_size: Count | None = None
    """Images per work shard, which is the most that a crash loses. By default 32 to 2,000, by the source's size."""
    refit: bool = False
    """Fit the whole-dataset models again. By default they are kept when images are added, and so are the labels."""


class WriteSettings(Section):
    tars: bool = True
    """Off, only annotations and the report are written: for trying thresholds on a large source."""
    shard_mb: Annotated[float, Field(gt=0)] = 256
    """The size that tars aim for, in MB. A tar also holds at most 10,000 samples."""
    keep_versions: Annotated[int, Field(ge=2)] = 2
    """How many versions of the dataset are kept, the current one included."""
    max_shrink: Fraction = 0.25
    """The run fails, and publishes nothing, if the dataset would lose a larger share of its samples. 1 allows any."""


class FlowSettings(Settings):
    presets: ClassVar[dict[str, Sections]] = {}
    """What each preset changes, by section. The declared defaults are the `cpu` preset."""

    source: Location
    """The images: a folder, tars, a table, COCO JSON or a labelmill dataset, as a path or an object-store URL."""
    output: Location
    """The folder or URL of the result. Running again resumes or updates it."""
    preset: Preset | None = None
    """The models and their settings. By default `gpu` if the Ray cluster has a GPU, else `cpu`."""
    limit: Count | None = None
    """A trial on this many random samples. It ends with the projected time and storage of the whole source."""
    read: ReadSettings = ReadSettings()
    """How the source is read."""
    run: ClusterSettings = ClusterSettings()
    """Where and how the work runs."""

    def with_preset(self, preset: str) -> Self:
        """Fill in the preset's values wherever the user gave none."""
        given = self.explicit()
        filled = {section: values | given.get(section, {}) for section, values in self.presets.get(preset, {}).items()}
        return self.parse(given | filled | {"preset": preset})


class LabellingSettings(FlowSettings):
    run: RunSettings = RunSettings()
    """Where and how the work runs."""
    write: WriteSettings = WriteSettings()
    """How the dataset is written."""


PRESETS: tuple[str, ...] = get_args(Preset)
