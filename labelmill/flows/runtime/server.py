"""A Prefect server in a process of its own, which ends when its parent does. Whoever reaches it can run code."""

import gc
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from labelmill.errors import LabelmillError
from labelmill.memory import loading
from labelmill.models.shared.weights import machine_cache

LOOPBACK = ("127.0.0.1", "localhost", "::1")
NO_TELEMETRY = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_READY = b"labelmill: ready\n"
_FORBIDDEN = (
    b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This server is another user's. To share it, they set PREFECT_SERVER_API_AUTH_STRING=user:password.\n"
)


class Server:
    def __init__(self, process: subprocess.Popen[bytes], url: str) -> None:
        self.process, self.url = process, url
        self._ready = False

    def wait_until_ready(self) -> None:
        assert self.process.stdout is not None
        self._ready = self._ready or _READY in iter(self.process.stdout.readline, b"")
        if not self._ready:
            raise LabelmillError("The Prefect server did not start; its own message is above.")


@contextmanager
def started(host: str, port: int, environment: dict[str, str], throwaway: bool = False) -> Iterator[Server]:
    """Start a Prefect server. It returns at once, so that the caller can work while the server boots."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        advice = "Choose another --port, or set PREFECT_API_URL."
        raise LabelmillError(f"Cannot listen on {host}:{port}: {error.strerror}. {advice}") from None
    with listener:
        name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        url = f"http://{name}:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *(["throwaway"] if throwaway else [])],
            env=os.environ | NO_TELEMETRY | environment | {"PREFECT_API_URL": f"{url}/api"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C reaches the parent, which still has things to tell the server
        )
    try:
        yield Server(process, url)
    finally:
        process.kill() if throwaway else process.terminate()
        try:
            process.communicate(timeout=15)
        except subprocess.TimeoutExpired:
            process.kill()


def same_origin_only(app: Callable[..., Awaitable[None]], loopback: bool) -> Callable[..., Awaitable[None]]:
    """Refuse what a page from elsewhere makes a browser send, also under a name that it has pointed at loopback."""

    async def guarded(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
            host = headers.get("host", "")
            foreign = "origin" in headers and urlsplit(headers["origin"]).netloc != host
            if foreign or (loopback and urlsplit(f"//{host}").hostname not in LOOPBACK):
                from starlette.responses import PlainTextResponse

                return await PlainTextResponse("Requests from other origins are refused.", 403)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


def _own_user_only() -> Any:
    """uvicorn's HTTP protocol, but it hangs up on other users of the machine before it parses their request."""
    from uvicorn.protocols.http.h11_impl import H11Protocol

    from labelmill.flows.runtime.peers import is_own_connection

    class Protocol(H11Protocol):
        _own: bool | None = None

        def data_received(self, data: bytes) -> None:
            if self._own is None:
                client, server = (self.transport.get_extra_info(end) for end in ("peername", "sockname"))
                self._own = bool(client) and is_own_connection(client[:2], server[:2])
                if not self._own:
                    self.transport.write(_FORBIDDEN)
                    self.transport.write_eof()  # closing with a body unread would reset the connection
            if self._own:
                super().data_received(data)

    return Protocol


def _serve(listener: socket.socket, throwaway: bool) -> None:
    def leave_with_parent() -> None:
        os.read(0, 1)
        if throwaway:
            shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
        os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    with loading():
        import uvicorn
        from prefect.server.api.server import create_app
        from prefect.settings import get_current_settings

        if throwaway:
            _create_database(Path(os.environ["PREFECT_HOME"], "prefect.db"))
        app = create_app(ephemeral=throwaway, final=True)
        gc.freeze()
    guarded = same_origin_only(app, loopback=listener.getsockname()[0] in LOOPBACK)
    protocol = "auto" if get_current_settings().server.api.auth_string else _own_user_only()
    config = uvicorn.Config(guarded, http=protocol, log_level="error", interface="asgi3", timeout_graceful_shutdown=3)
    server = uvicorn.Server(config)

    def announce() -> None:
        while not server.started:
            time.sleep(0.02)
        os.write(1, _READY)
        os.dup2(2, 1)

    threading.Thread(target=announce, daemon=True).start()
    server.run([listener])


def _create_database(path: Path) -> None:
    """Copy an empty database that this machine made before, which is seconds quicker than replaying every migration."""
    import asyncio
    import sqlite3

    import prefect
    from prefect.server.database import provide_database_interface

    empty = machine_cache() / f"prefect-{prefect.__version__}.db"
    if empty.exists():
        shutil.copyfile(empty, path)
        return
    asyncio.run(provide_database_interface().create_db())
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(path)) as database:
        empty.parent.mkdir(parents=True, exist_ok=True)
        draft = empty.with_name(uuid.uuid4().hex)
        database.execute("VACUUM INTO ?", [str(draft)])
        draft.replace(empty)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), throwaway=len(sys.argv) > 2)
