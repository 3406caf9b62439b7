"""Find a model's files, on the Hugging Face Hub or in a folder, and pin their revision."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labelmill.errors import LabelmillError

_CONFIGS = ("open_clip_config.json", "config.json")
_TOKENIZERS = ("vocab.txt", "merges.txt", "*.model")
_DAY = 86_400
_WEIGHTS = ("*.safetensors", "*pytorch_model*.bin")  # the second are only ever loaded with weights_only


@dataclass(frozen=True)
class Weights:
    name: str  # a hub id, or an absolute folder
    revision: str  # the hub's commit, or a checksum of the folder

    def folder(self) -> Path:
        """The local files. On a node that lacks them, this downloads them."""
        return _locate(self.name, self.revision)

    def config(self) -> dict[str, Any]:
        folder = self.folder()
        return json.loads(next(folder / name for name in _CONFIGS if (folder / name).exists()).read_text("utf-8"))

    def as_scorer(self) -> "Weights":
        if "model_cfg" not in self.config():
            raise LabelmillError(f"The image-text model {self.name} is not in open_clip's format.")
        return self

    def timm_description(self) -> dict[str, Any]:
        """What it takes to build this timm model again without its files, and to feed it."""
        config = self.config()
        if "architecture" not in config:
            raise LabelmillError(f"{self.name} is not a timm model.")
        inputs = config.get("pretrained_cfg", config)
        described = {"architecture": config["architecture"], "arguments": config.get("model_args", {})}
        return described | {"mean": inputs["mean"], "std": inputs["std"], "side": inputs["input_size"][-1]}

    def text_width(self) -> int:
        return self.config()["model_cfg"]["embed_dim"]

    def pools_by_attention(self) -> bool:
        """Whether this is an open_clip model whose image tower ends as SigLIP's does."""
        return self.config().get("model_cfg", {}).get("vision_cfg", {}).get("timm_pool") == "map"


def machine_cache() -> Path:
    """The folder for small things that are slow to make and safe to delete."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "labelmill")


def fetch_weights(model: str) -> Weights:
    """Find or download a folder, a hub id, or `id@revision`. A downloaded model needs no network."""
    if Path(model).expanduser().exists() or model.startswith(("/", ".", "~")):
        folder = _locate(str(Path(model).expanduser().absolute()), None)
        return Weights(str(folder), folder_revision(folder, ("*.json", *_TOKENIZERS, *_WEIGHTS)))
    name, _, revision = model.partition("@")
    return Weights(name, _locate(name, revision or None).name)


def folder_revision(folder: Path, patterns: Iterable[str]) -> str:
    """A checksum of the content of these files."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def named_weights(named: dict[str, Any]) -> Weights:
    """The weights that a saved model names. Published checkpoints name no revision, and get the current one."""
    return Weights(**named) if named["revision"] else fetch_weights(named["name"])


def _locate(name: str, revision: str | None) -> Path:
    folder = Path(name) if Path(name).is_absolute() else _download(name, revision)
    if not _is_whole(folder):
        raise LabelmillError(f"Cannot get the model {name}: there is no config.json with weights beside it.")
    return folder


def _is_whole(folder: Path) -> bool:
    return any((folder / name).exists() for name in _CONFIGS) and any(any(folder.glob(kind)) for kind in _WEIGHTS)


def _limit_the_hubs_timeout() -> None:
    """Mirrors ask for one of years, which overflows the system's timer in httpcore2 2.19."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    _limit_the_hubs_timeout()

    def snapshot(weights: str, local: bool) -> Path:
        patterns = ["*.json", "*.txt", "*.model", weights]
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=local))

    for weights in _WEIGHTS:
        with suppress(OSError, ValueError):
            if _is_whole(folder := snapshot(weights, local=True)):
                return folder
    try:
        folder = snapshot(_WEIGHTS[0], local=False)
        return folder if _is_whole(folder) else snapshot(_WEIGHTS[1], local=False)
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = " ".join(str(error).strip().splitlines()[:1])
        raise LabelmillError(
            f"Cannot get the model {name}: {cause} Check the name; for a gated model, accept its terms on "
            "huggingface.co and set HF_TOKEN; without a network, name a folder or run `labelmill fetch` beforehand."
        ) from None


def fetch_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    _limit_the_hubs_timeout()
    try:
        return AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise LabelmillError(f"Cannot get the tokenizer {name}: {str(error).strip().splitlines()[0]}") from None
