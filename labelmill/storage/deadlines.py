"""Time limits that follow the measured speed of the work, so that nothing waits for ever on what hangs."""

import errno
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from queue import SimpleQueue
from typing import Concatenate

from labelmill.storage import files

_SLACK = 10
_LEAST_IDLE_SECONDS = 120
_HUNG_FILES_IN_A_ROW = 10
_SLOWEST_BYTES_PER_SECOND = 1e6


class Deadline:
    """How long one step of some work may take: `least` seconds, and ten times its slowest step so far."""

    def __init__(self, least: float) -> None:
        self.least, self.slowest = least, 0.0

    def measured(self, seconds: float) -> None:
        self.slowest = max(self.slowest, seconds)

    @property
    def seconds(self) -> float:
        return self.least + _SLACK * self.slowest


class DiskReader:
    """Reads on threads that can be left behind, because a read that hangs in the kernel cannot be interrupted."""

    def __init__(self) -> None:
        self.deadline, self._hung_in_a_row = Deadline(least=20), 0
        self._idle: list[SimpleQueue] = []
        os.register_at_fork(after_in_child=self._idle.clear)

    def read(self, url: str, size: int, offset: int | None = None) -> bytes:
        """A whole file of about `size` bytes, or that many from `offset`. Raises TimeoutError if it hangs twice."""
        read = partial(files.read, url) if offset is None else partial(files.read, url, offset, offset + size)
        if files.is_remote(url):  # its client has time limits
            return read()
        allowed = self.deadline.seconds + size / _SLOWEST_BYTES_PER_SECOND
        for seconds in (allowed, 2 * allowed):
            started, reading = time.monotonic(), self._start(read)
            try:
                reading.exception(seconds)
            except TimeoutError:
                continue
            self.deadline.measured(time.monotonic() - started)
            self._hung_in_a_row = 0
            return reading.result()
        self._hung_in_a_row += 1
        if self._hung_in_a_row >= _HUNG_FILES_IN_A_ROW:
            raise files.StoreUnavailable(f"The disk of {url} does not answer: one read after another hangs.")
        raise TimeoutError(errno.ETIMEDOUT, "reading it hangs")

    def _start(self, read: Callable[[], bytes]) -> Future[bytes]:
        try:
            requests = self._idle.pop()
        except IndexError:
            requests = SimpleQueue()
            threading.Thread(target=self._serve, args=[requests], daemon=True).start()
        requests.put((read, reading := Future[bytes]()))
        return reading

    def _serve(self, requests: SimpleQueue) -> None:
        while True:
            _settle(*requests.get())
            self._idle.append(requests)


DISK = DiskReader()


def unless_it_hangs[**P, T](function: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Decorate work on a local location, such as listing it, to fail once its thread stops using any CPU."""

    @wraps(function)
    def watched(url: str, /, *arguments: P.args, **options: P.kwargs) -> T:
        work = partial(function, url, *arguments, **options)
        if files.is_remote(url) or sys.platform != "linux":  # elsewhere, another thread's clock cannot be read
            return work()
        clock, outcome = Future[int](), Future[T]()

        def run() -> None:
            clock.set_result(time.pthread_getcpuclockid(threading.get_ident()))
            _settle(work, outcome)

        threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
        deadline, used, idle = Deadline(_LEAST_IDLE_SECONDS), 0, 0
        while not wait([outcome], timeout=1).done:
            before = used
            with suppress(OSError):  # the thread has just ended
                used = time.clock_gettime_ns(clock.result())
            if used > before:
                deadline.measured(idle)
            idle = 0 if used > before else idle + 1
            if idle > deadline.seconds:
                raise files.StoreUnavailable(f"The disk of {url} does not answer: reading it has hung for {idle} s.")
        return outcome.result()

    return watched


def _settle[T](work: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)
