"""The output folder: whose it is, and who may write to it now."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from labelmill.errors import LabelmillError
from labelmill.storage import files

_MARKER = "plan/labelmill"


def is_ours(output: str) -> bool:
    return files.describe(f"{output}/{_MARKER}") is not None


def check_output(output: str) -> None:
    entry = files.describe(output, retry_seconds=0)
    if entry is None or is_ours(output):
        return
    others = (file for file in files.walk(output) if file.name != ".DS_Store")
    # Asked again, because a run that starts at the same moment may have marked the folder since.
    if not entry.is_folder or (next(others, None) and not is_ours(output)):
        raise LabelmillError(f"{output} exists and labelmill did not make it. Choose a new or an empty folder.")


@contextmanager
def claim(output: str) -> Iterator[None]:
    """Mark the folder as ours. A local one is locked too, until this process ends in whatever way.

    An object store has no lock: there, the conditional write of the index picks one of two runs.
    """
    check_output(output)
    if files.is_remote(output):
        try:
            files.write(f"{output}/{_MARKER}", b"")
        except FileNotFoundError:
            raise LabelmillError(f"The bucket of {output} does not exist.") from None
        yield
        return
    lock = FileLock(f"{output}/plan/lock", blocking=False, thread_local=False)
    try:
        os.makedirs(f"{output}/plan", exist_ok=True)
        open(f"{output}/{_MARKER}", "a").close()
        lock.acquire()
    except Timeout:
        raise LabelmillError(f"Another run is writing to {output}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise LabelmillError(f"Cannot write to {output}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
