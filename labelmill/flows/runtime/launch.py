"""Run a flow from the command line or from Python, on the user's Prefect server or on an embedded one."""

import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from labelmill.environment import environment
from labelmill.errors import LabelmillError
from labelmill.flows.runtime import server
from labelmill.flows.runtime.logs import logging_to
from labelmill.memory import loading
from labelmill.settings.base import Sections
from labelmill.settings.registry import FlowEntry

if TYPE_CHECKING:
    from labelmill.tasks.run import Launch, Outcome


def launch(entry: FlowEntry, values: Sections) -> Outcome:
    started = time.time()
    settings = entry.settings.parse(values)
    with ExitStack() as cleanup:
        cleanup.enter_context(environment(server.NO_TELEMETRY))
        cleanup.enter_context(_console_log())
        # It boots while this process starts Ray, and Ray's first worker while this one imports Prefect.
        embedded = None if os.environ.get("PREFECT_API_URL") else cleanup.enter_context(embedded_server())
        with loading():
            prepared = _prepare(entry, settings, cleanup, started)
            module = import_module(entry.module)
            from prefect.context import FlowRunContext
            from prefect.settings import get_current_settings, temporary_settings

            from labelmill.flows.runtime.define import LAUNCH

            if embedded and not get_current_settings().api.url and not FlowRunContext.get():
                embedded[0].wait_until_ready()
                cleanup.enter_context(temporary_settings(embedded[1]))
                cleanup.callback(flush_prefect)
            else:
                check_server()
        cleanup.enter_context(_quiet_prefect())
        cleanup.callback(LAUNCH.reset, LAUNCH.set(prepared))
        return module.flow(**settings.explicit())


def _prepare(entry: FlowEntry, settings: Any, cleanup: ExitStack, started: float) -> Launch:
    """Check the locations, and start Ray early for a new output. An existing one may need only its cache."""
    from labelmill.storage import files
    from labelmill.storage.output import check_output, is_ours
    from labelmill.storage.sources import check_source
    from labelmill.tasks.cluster.connection import Cluster
    from labelmill.tasks.cluster.pool import Pool
    from labelmill.tasks.run import Launch

    check_source(files.absolute(settings.source))
    check_output(output := files.absolute(settings.output))
    cluster, pool = Cluster(settings.run.address, cleanup), None
    if not is_ours(output):
        cluster.connect()
        if entry.libraries:
            pool = cleanup.enter_context(closing(Pool(cluster, settings.run)))
            pool.warm_up(entry.libraries)
    return Launch(cluster, started, pool)


def python_function(entry: FlowEntry) -> Callable[..., Outcome]:
    """A flow as `labelmill` offers it to Python callers."""

    def call(source: str | os.PathLike[str], output: str | os.PathLike[str], **settings: Any) -> Outcome:
        return launch(entry, {"source": source, "output": output, **settings})

    call.__name__ = call.__qualname__ = entry.name.replace("-", "_")
    call.__doc__ = f"Run {entry.name}. Takes `preset`, `limit`, and each section of settings as a dictionary."
    return call


@contextmanager
def embedded_server() -> Iterator[tuple[server.Server, dict[Any, Any]]]:
    """A private server with a database of its own. Also yields the client's settings for it."""
    password = f"labelmill:{secrets.token_hex(16)}"
    with tempfile.TemporaryDirectory(prefix="labelmill-") as home:
        variables = {
            "PREFECT_HOME": home,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home}/prefect.db",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
        }
        with server.started("127.0.0.1", 0, variables, throwaway=True) as embedded:
            client = {"api.url": f"{embedded.url}/api", "api.auth_string": password, "logging.to_api.enabled": False}
            yield embedded, client


def check_server() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            address = client.api_url.copy_with(userinfo=b"")
            raise LabelmillError(f"Cannot reach Prefect at {address} ({error}). Start it, or unset PREFECT_API_URL.")


def flush_prefect() -> None:
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=5)


def _console_log() -> AbstractContextManager[None]:
    from tqdm import tqdm

    return logging_to(lambda _, message: tqdm.write(message, sys.stderr))


@contextmanager
def _quiet_prefect() -> Iterator[None]:
    """Keep Prefect's run logs off the console, where the caller gets progress bars and exceptions."""

    def not_ours(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect.flow_runs", "prefect.task_runs"))

    consoles = [handler for name in ("", "prefect") for handler in logging.getLogger(name).handlers]
    for handler in consoles:
        handler.addFilter(not_ours)
    try:
        yield
    finally:
        for handler in consoles:
            handler.removeFilter(not_ours)
