"""index.json: a wids index with labelmill's fields. Replacing it is the commit."""

import errno
import json
import re
from typing import Any, NotRequired, TypedDict

import fsspec

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.output import is_ours

FORMAT = 1


class FileEntry(TypedDict):
    """One file of a dataset."""

    url: str  # within the dataset's folder
    nsamples: int
    filesize: int
    sha256: str
    spans: NotRequired[list]  # of an annotation table: which samples of which work shards it holds


class Lineage(TypedDict, total=False):
    """How a dataset or a model was made. Imported weights have only `flow` and `source`."""

    flow: str
    labelmill: str
    source: str
    preset: str
    trial: bool
    models: list[dict[str, str]]  # the name and revision of each
    fitted: dict[str, Any]  # the files of whole-dataset steps, and defaults that depend on the models
    settings: dict[str, Any]
    sources: list[dict]  # of a model: what it was trained on


class Quality(TypedDict):
    """How right the labels are. Each figure is [low, estimate, high], or None if it cannot be measured."""

    precision: list[float] | None
    recall: list[float] | None
    f1: list[float] | None
    basis: str
    needs_examples: list[str]  # the classes that more examples would help most
    class_precision: NotRequired[dict[str, list[float]]]  # of the classes that a person has checked enough labels of


class Index(TypedDict, total=False):
    __kind__: str
    wids_version: int
    labelmill_format: int
    version: str
    published: str
    nsamples: int
    classes: list[str]
    likely: float  # the score from which a label counts as present
    shardlist: list[FileEntry]
    annotations: list[FileEntry]
    declined: list[FileEntry]
    rejected: FileEntry
    parts: dict[str, str]  # a digest of the records of each work shard
    lineage: Lineage
    quality: Quality | None


def index_url(dataset: str) -> str:
    """The index of a dataset, which may be named by its folder or by one of its index files."""
    return dataset if dataset.endswith(".json") and not is_ours(dataset) else f"{dataset}/index.json"


def is_dataset(location: str) -> bool:
    """Whether it is a labelmill dataset. A copy may lack the plan, so its index is looked at too."""
    if is_ours(location):
        return True
    if not re.search(r"/index(-v\d+)?\.json$", url := index_url(location)) or files.describe(url) is None:
        return False
    return b'"labelmill_format"' in files.read(url, 0, 1024)


def read_index(dataset: str) -> Index:
    url = index_url(dataset)
    try:
        index = json.loads(files.read(url))
        version = index["labelmill_format"]
    except FileNotFoundError, NotADirectoryError:
        cause = "its run has not finished" if is_ours(dataset) else f"there is no {url}"
        cause = "it is a training run" if files.describe(f"{dataset}/model.safetensors") else cause
        raise LabelmillError(f"{dataset} is not a labelmill dataset: {cause}.") from None
    except ValueError, KeyError, TypeError:
        raise LabelmillError(f"{url} is damaged, or is not a labelmill index.") from None
    if version > FORMAT:
        raise NewerFormat(f"{dataset} has format {version}, and this labelmill reads up to {FORMAT}. Upgrade it.")
    return index


class NewerFormat(LabelmillError):
    pass


class Published:
    """The index as a run found it at its start. The run may replace it only if nobody else has."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._url = f"{folder}/index.json"
        self._found = files.describe(self._url)
        self.index: Index | None = None
        try:
            self.index = read_index(folder) if self._found else None
        except NewerFormat:
            raise
        except LabelmillError as error:
            files.log.warning("%s It will be written anew.", error)

    def check_unchanged(self) -> None:
        if files.describe(self._url) != self._found:
            raise self._lost()

    def replace(self, index: Index) -> None:
        data = encode_index(index)
        self.check_unchanged()
        if not self._url.startswith(("s3://", "s3a://")):
            files.write(self._url, data)
            return
        condition = {"IfMatch": self._found.stamp} if self._found else {"IfNoneMatch": "*"}

        def put(store: fsspec.AbstractFileSystem) -> None:
            bucket, key, _ = store.split_path(self._url)
            try:
                store.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EBUSY) and not isinstance(error, FileExistsError):
                    raise
                if store.cat_file(self._url) != data:  # or else our own earlier attempt arrived
                    raise self._lost() from None

        files.with_retries(self._url, put)

    def _lost(self) -> LabelmillError:
        return LabelmillError(f"Another run published to {self.folder} first. Run again to update its dataset.")


def encode_index(index: Index) -> bytes:
    return json.dumps(index, ensure_ascii=False, indent=1).encode()
