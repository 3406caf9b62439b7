"""index.json: a wids index with labelmill's fields. Replacing it is the commit."""

import errno
import json
import re
from typing import Any

import fsspec

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.output import is_ours

FORMAT = 1
Index = dict[str, Any]


def index_url(dataset: str) -> str:
    """A dataset is named by its folder, or by one of its index files."""
    return dataset if dataset.endswith(".json") and not is_ours(dataset) else f"{dataset}/index.json"


def is_dataset(location: str) -> bool:
    """A copy of a dataset may lack the plan, and then only its index shows what it is."""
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
    except (FileNotFoundError, NotADirectoryError):
        cause = "its run has not finished" if is_ours(dataset) else f"there is no {url}"
        cause = "it is a training run" if files.describe(f"{dataset}/model.safetensors") else cause
        raise LabelmillError(f"{dataset} is not a labelmill dataset: {cause}.") from None
    except (ValueError, KeyError, TypeError):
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

        files.patiently(self._url, put)

    def _lost(self) -> LabelmillError:
        return LabelmillError(
            f"Another run published to {self.folder} first. Its dataset stands; run again to update it."
        )


def encode_index(index: Index) -> bytes:
    return json.dumps(index, ensure_ascii=False, indent=1).encode()
