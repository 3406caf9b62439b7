import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(write: Callable[[int, str], None], replaceable: bool = False) -> Iterator[None]:
    """Hand the level and the text of each of labelmill's messages to `write`.

    Of `replaceable` writers, only the innermost gets them: a subflow has a log of its own.
    """

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write(record.levelno, record.getMessage())

    log, handler = logging.getLogger("labelmill"), Handler()
    log.setLevel(logging.INFO)
    propagated, log.propagate = log.propagate, False  # Prefect puts a console handler on the root
    outer = [one for one in log.handlers if getattr(one, "replaceable", False)] if replaceable else []
    log.handlers = [*(one for one in log.handlers if one not in outer), handler]
    handler.replaceable = replaceable  # type: ignore[attr-defined]
    try:
        yield
    finally:
        log.handlers = [*(one for one in log.handlers if one is not handler), *outer]
        log.propagate = propagated
