"""WebDataset tars. Only headers and sidecars are read here; a stage fetches each image by its offset."""

import fnmatch
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from braceexpand import braceexpand

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.images import is_image_name
from labelmill.storage.samples import Sample
from labelmill.storage.sources import sidecars
from labelmill.storage.sources.options import ReadOptions, is_litter
from labelmill.storage.sources.unpacking import gunzipped

_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
_PATTERN = re.compile(r"[*?\[{]")


def is_tar(name: str) -> bool:
    return _SUFFIX.search(name) is not None


def is_pattern(source: str) -> bool:
    return _PATTERN.search(source) is not None


def pattern_root(pattern: str) -> str:
    return files.parent(_PATTERN.split(pattern)[0])


def matching_tars(pattern: str) -> list[files.Entry]:
    """The tars of a pattern. Every name that braces spell out must exist, or a gap would go unnoticed."""
    root = pattern_root(pattern)
    try:
        names = list(braceexpand(pattern, escape=False))
    except ValueError:
        raise LabelmillError(f"The source {pattern} has a brace that is never closed.") from None
    depth = None if "**" in pattern else max(name.count("/") for name in names)

    def prune(_: str, entries: list[files.Entry]) -> list[files.Entry]:
        shallow = (entry for entry in entries if not entry.is_folder or not depth or entry.url.count("/") < depth)
        return [entry for entry in shallow if not is_litter(entry.name)]

    present = {entry.url: entry for entry in files.walk(root, prune) if is_tar(entry.name)}
    matched: dict[str, files.Entry] = {}
    for name in names:
        urls = fnmatch.filter(present, name.replace("**/", "*")) if is_pattern(name) else {name} & present.keys()
        if not urls:
            raise LabelmillError(f"The source names {name}, and there is no such tar.")
        matched |= {url: present[url] for url in urls}
    return list(matched.values())


def read_tars(tars: Iterable[files.Entry], root: str, options: ReadOptions) -> Iterator[Sample]:
    def read(tar: files.Entry) -> list[Sample]:
        return files.with_retries(tar.url, lambda _: _read_tar(tar, tar.url[len(root) :].lstrip("/"), options))

    return chain.from_iterable(files.prefetch_map(read, tars, min(8, files.concurrency(root))))


def _read_tar(tar: files.Entry, name: str, options: ReadOptions) -> list[Sample]:
    url = tar.url if tar.name.lower().endswith(".tar") else gunzipped(tar, options)
    pictures: dict[str, list[tarfile.TarInfo]] = defaultdict(list)
    companions: dict[str, dict[str, list[bytes]]] = defaultdict(dict)
    try:
        with files.open_file(url) as file, tarfile.open(fileobj=file, mode="r:", errors="backslashreplace") as members:
            for member in members:
                parts = [part for part in member.name.split("/") if part != "."]
                key, _, suffix = "/".join(parts).rpartition(".")
                if member.isdir() or any(is_litter(part) for part in parts if part != ".."):
                    continue
                if is_image_name(member.name):
                    pictures[key].append(member)
                elif suffix.lower() in sidecars.SUFFIXES and member.isreg() and member.size <= sidecars.MAX_BYTES:
                    file.seek(member.offset_data)
                    companions[key].setdefault(suffix.lower(), []).append(file.read(member.size))
            file.seek(members.offset)
            end_mark = bytes(tarfile.BLOCKSIZE)
            if file.read(tarfile.BLOCKSIZE) != end_mark:  # a tar cut between members reads without error
                raise tarfile.ReadError("it ends too soon")
    except (tarfile.TarError, FileNotFoundError, PermissionError) as error:
        raise LabelmillError(f"{tar.url} is cut short or unreadable ({error}). Fetch it again, or remove it.") from None

    # Without a .cls, the tar's name is the class, as in ImageNet's training set.
    label = _SUFFIX.sub("", tar.name) if options.needs == "label" and not companions else None
    samples = [Sample(f"{name}/{key}", problem="it has no image") for key in companions if key not in pictures]
    for key, repeats in pictures.items():
        for number, member in enumerate(repeats):  # equal keys are told apart by their order
            unique = f"{name}/{key}#{number + 1}" if number else f"{name}/{key}"
            sample = Sample(unique, url, member.size, tar.stamp, label, offset=member.offset_data)
            own = {suffix: each[number] for suffix, each in companions.get(key, {}).items() if number < len(each)}
            whole = member.isreg() and not member.issparse()
            link = Sample(unique, problem="it is a link")
            samples.append(sidecars.with_sidecars(sample, own, options) if whole else link)
    return samples
