"""Join a Ray cluster, or start one on this machine, and work out how many actors it should hold."""

import logging
import os
import secrets
import signal
import threading
from contextlib import ExitStack

import tenacity

from labelmill.environment import environment
from labelmill.errors import LabelmillError


class Cluster:
    """The connection to Ray. It is made on first use, so a run that finds everything cached needs no Ray."""

    def __init__(self, address: str | None, cleanup: ExitStack) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS")
        self._cleanup, self.embedded = cleanup, not self._address
        self._connected = False

    def connect(self) -> None:
        if self._connected:
            return
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        if not self._address:
            # Whoever reaches Ray can run code. The first makes it listen on loopback, and is read on import.
            variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
        self._cleanup.enter_context(environment(variables))
        import ray

        if not ray.is_initialized():
            quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
            self._cleanup.callback(ray.shutdown)
            on_termination = signal.getsignal(signal.SIGTERM)
            if self._address:
                # Behind ray://, the process that the head starts for each client now and then dies at birth.
                retrying = tenacity.Retrying(
                    retry=tenacity.retry_if_exception_type(ConnectionAbortedError),
                    stop=tenacity.stop_after_attempt(4),
                    after=lambda _: ray.shutdown(),
                    reraise=True,
                )
                try:
                    retrying(ray.init, self._address, **quiet)
                except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                    raise LabelmillError(f"Cannot join the Ray cluster at {self._address}: {error}") from None
            else:
                ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # in case the caller imported Ray first
                ray.init("local", include_dashboard=False, object_store_memory=100 << 20, **quiet)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)  # Ray's handler would turn a cancellation into a crash
        self._connected = True

    def nodes(self) -> list[dict[str, float]]:
        self.connect()
        import ray

        return [node["Resources"] for node in ray.nodes() if node["Alive"]]


_TOKEN = secrets.token_hex(32)  # Ray reads its token once per process
