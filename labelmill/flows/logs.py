import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(write: Callable[[int, str], None]) -> Iterator[None]:
    """Hand the level and the text of each of labelmill's messages to `write`."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write(record.levelno, record.getMessage())

    log, handler = logging.getLogger("labelmill"), Handler()
    log.setLevel(logging.INFO)
    propagated, log.propagate = log.propagate, False  # Prefect puts a console handler on the root
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = propagated
