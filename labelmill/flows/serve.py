"""`labelmill serve`: a Prefect server with its UI, and a `default` deployment of every flow."""

import asyncio
import os
import signal
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

import psutil

from labelmill.errors import LabelmillError
from labelmill.flows import server
from labelmill.flows.launch import check_server
from labelmill.settings import FLOWS

_POLL_SECONDS = 2


def serve(host: str, port: int) -> None:
    os.environ.update(server.NO_TELEMETRY)  # the flow runs inherit it
    from prefect.deployments.runner import EntrypointType
    from prefect.runner import Runner
    from prefect.settings import get_current_settings, temporary_settings

    from labelmill.flows.tools import TOOLS

    settings = get_current_settings()
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        if not settings.api.url:
            password = settings.server.api.auth_string.get_secret_value() if settings.server.api.auth_string else None
            if host not in server.LOOPBACK and not password:
                raise LabelmillError(
                    f"Whoever reaches Prefect on {host} could run code here. "
                    "Set PREFECT_SERVER_API_AUTH_STRING=user:password first."
                )
            own = cleanup.enter_context(server.started(host, port, {"PREFECT_SERVER_UI_API_URL": "/api"}))
            own.wait_until_ready()
            cleanup.enter_context(temporary_settings({"api.url": f"{own.url}/api", "api.auth_string": password}))
            print(f"Prefect's UI is at {own.url}. For the prefect command:\n  export PREFECT_API_URL={own.url}/api")
        check_server()
        runner = Runner("labelmill", query_seconds=_POLL_SECONDS, pause_on_shutdown=False)
        for flow in (*TOOLS, *(import_module(entry.module).flow for entry in FLOWS.values())):
            runner.add_deployment(
                flow.to_deployment("default", entrypoint_type=EntrypointType.MODULE_PATH, **_edits(flow.name))
            )
            print(f"Serving {flow.name}/default", flush=True)
        asyncio.run(_run_until_stopped(runner))


async def _run_until_stopped(runner: Any) -> None:
    """Prefect kills the runs in progress as it stops, which would orphan parts of their Ray."""
    started: list[psutil.Process] = []

    def stop() -> None:
        started.extend(psutil.Process().children(recursive=True))
        serving.cancel()

    serving = asyncio.create_task(runner.start())
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # After the runner has started, because it sets a handler of its own.
        asyncio.get_running_loop().call_later(0.1, asyncio.get_running_loop().add_signal_handler, signal_number, stop)
    with suppress(asyncio.CancelledError):
        await serving
    for process in started:
        with suppress(psutil.NoSuchProcess):
            if process.ppid() != os.getpid():
                process.kill()


def _edits(flow: str) -> dict[str, Any]:
    """What users have set on the deployment. Registering it again would otherwise wipe their schedules."""
    from prefect import get_client
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.exceptions import ObjectNotFound

    try:
        with get_client(sync_client=True) as client:
            deployment = client.read_deployment_by_name(f"{flow}/default")
    except ObjectNotFound:
        return {}
    fields = set(DeploymentScheduleCreate.model_fields)
    limit = deployment.global_concurrency_limit
    return {
        "schedules": [DeploymentScheduleCreate(**one.model_dump(include=fields)) for one in deployment.schedules],
        "parameters": deployment.parameters,
        "paused": deployment.paused,
        "tags": deployment.tags,
        "concurrency_limit": limit.limit if limit else None,
    }
