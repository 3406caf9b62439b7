"""`labelmill serve`: a Prefect server with its UI, and a `default` deployment of every flow."""

import asyncio
import os
import signal
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any
from uuid import UUID

import psutil

from labelmill.errors import LabelmillError
from labelmill.flows.runtime import server
from labelmill.flows.runtime.launch import check_server
from labelmill.settings.registry import FLOWS

_POLL_SECONDS = 2


def serve(host: str, port: int) -> None:
    os.environ.update(server.NO_TELEMETRY)  # the flow runs inherit it
    from prefect.runner import Runner
    from prefect.settings import get_current_settings, temporary_settings

    from labelmill.flows.tools import TOOLS

    settings = get_current_settings()
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        if not settings.api.url:
            password = settings.server.api.auth_string.get_secret_value() if settings.server.api.auth_string else None
            if host not in server.LOOPBACK and not password:
                advice = "Set PREFECT_SERVER_API_AUTH_STRING=user:password first."
                raise LabelmillError(f"Whoever reaches Prefect on {host} could run code here. {advice}")
            own = cleanup.enter_context(server.started(host, port, {"PREFECT_SERVER_UI_API_URL": "/api"}))
            own.wait_until_ready()
            cleanup.enter_context(temporary_settings({"api.url": f"{own.url}/api", "api.auth_string": password}))
            print(f"Prefect's UI is at {own.url}. For the prefect command:\n  export PREFECT_API_URL={own.url}/api")
        check_server()
        runner = Runner("labelmill", query_seconds=_POLL_SECONDS, pause_on_shutdown=False)
        for flow in (*TOOLS, *(import_module(entry.module).flow for entry in FLOWS.values())):
            _deploy(runner, flow)
            print(f"Serving {flow.name}/default", flush=True)
        asyncio.run(_run_until_stopped(runner))


def _deploy(runner: Any, flow: Any) -> None:
    """Register a flow's deployment. If it exists, renew only its code and form, and keep what users edited."""
    from prefect import get_client
    from prefect.deployments.runner import EntrypointType
    from prefect.exceptions import ObjectNotFound

    deployment = flow.to_deployment("default", entrypoint_type=EntrypointType.MODULE_PATH)
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        _drop_stray_nulls(client, client.read_deployment_by_name(deployment.full_name))
        deployment.model_fields_set.intersection_update({"entrypoint", "version"})
    runner.add_deployment(deployment)


def _drop_stray_nulls(client: Any, before: Any) -> None:
    """Remove the nulls that 0.3.0's form put into schedules, where they hide the deployment's parameters."""
    schema = before.parameter_openapi_schema or {}

    def chosen(values: dict[str, Any], declared: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for name, value in values.items():
            field = declared.get("properties", {}).get(name, {})
            if value and isinstance(value, dict) and "$ref" in field:
                value = chosen(value, schema["definitions"][field["$ref"].rpartition("/")[2]])
                kept |= {name: value} if value else {}
            elif value is not None or field.get("default", ...) is not None:
                kept[name] = value
        return kept

    for schedule in before.schedules:
        if (parameters := chosen(schedule.parameters, schema)) != schedule.parameters:
            path = f"/deployments/{before.id}/schedules/{schedule.id}"
            client.request("PATCH", path, json={"parameters": parameters})


async def _run_until_stopped(runner: Any) -> None:
    """Prefect kills the runs in progress as it stops, which would leave them Running, and orphan parts of their Ray."""
    started: list[psutil.Process] = []
    unfinished: set[UUID] = set()

    def stop() -> None:
        started.extend(psutil.Process().children(recursive=True))
        if runner.started:
            unfinished.update(runner._scheduled_run_poller._submitting_flow_run_ids)
        serving.cancel()

    serving = asyncio.create_task(runner.start())
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # After the runner has started, because it sets a handler of its own.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            loop = asyncio.get_running_loop()
            loop.call_later(0.1, loop.add_signal_handler, signal_number, stop)
    with suppress(asyncio.CancelledError):
        await serving
    for process in started:
        with suppress(psutil.NoSuchProcess):
            if process.ppid() != os.getpid():
                process.kill()
    await _mark_cancelled(list(unfinished))


async def _mark_cancelled(runs: list[UUID]) -> None:
    """With their steps and subflows. A final state also frees a run's concurrency slot."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId, FlowRunFilterParentFlowRunId
    from prefect.states import Cancelled

    message = "`labelmill serve` was stopped. Running it again resumes it."
    async with get_client() as client:
        while runs:
            these = FlowRunFilter(id=FlowRunFilterId(any_=runs))
            for run in await client.read_flow_runs(flow_run_filter=these):
                if not (run.state and (run.state.is_final() or run.state.is_scheduled())):
                    await client.set_flow_run_state(run.id, Cancelled(message=message), force=True)
            for task in await client.read_task_runs(flow_run_filter=these):
                if not (task.state and task.state.is_final()):
                    await client.set_task_run_state(task.id, Cancelled(message=message), force=True)
            subflows = FlowRunFilter(parent_flow_run_id=FlowRunFilterParentFlowRunId(any_=runs))
            runs = [run.id for run in await client.read_flow_runs(flow_run_filter=subflows)]
