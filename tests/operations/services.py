"""Real servers for the tests, all on loopback, each stopped by its process id."""

import asyncio
import contextlib
import subprocess
import sys
import threading

import httpx
import psutil

from tests.helpers import free_port, program, standalone_environment, wait_for

SECRET = "labelmill-test-secret-key"


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url).is_success


class Minio:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.start()

    def start(self):
        environment = standalone_environment(
            MINIO_ROOT_USER="labelmill", MINIO_ROOT_PASSWORD=SECRET, MINIO_BROWSER="off", MINIO_UPDATE="off"
        )
        command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{self.port}", str(self.folder)]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: answers(f"http://127.0.0.1:{self.port}/minio/health/cluster"))

    def stop(self):
        kill_tree(self.process)


class SlowLink:
    """Forwards a port, holding back everything that a client sends by `delay` seconds."""

    def __init__(self, target):
        self.target, self.port, self.delay = target, free_port(), 0
        self.loop = asyncio.new_event_loop()
        self.loop.run_until_complete(asyncio.start_server(self._connect, "127.0.0.1", self.port))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def _connect(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            await asyncio.gather(self._copy(reader, far_writer, True), self._copy(far_reader, writer, False))

    async def _copy(self, reader, writer, delayed):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(self.delay * delayed)
                writer.write(data)
                await writer.drain()


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "labelmill",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class RayCluster:
    """A head without CPUs or GPUs, and nodes that declare four GPUs each."""

    def __init__(self, folder, environment, nodes=2):
        self.address = f"127.0.0.1:{free_port()}"
        self.environment = environment | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": SECRET[::-1],
            "RAY_health_check_period_ms": "1000",
            "RAY_ADDRESS": self.address,
        }
        self.folder, self.nodes = folder, []
        port = self.address.split(":")[1]
        self._start("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={folder}")
        for _ in range(nodes):
            self._start(f"--address={self.address}", "--num-cpus=8", "--num-gpus=4")

    def _start(self, *options):
        log = self.folder / f"node-{len(self.nodes)}.log"
        first_port = 21000 + 1000 * len(self.nodes)
        ports = [
            f"--min-worker-port={first_port}",
            f"--max-worker-port={first_port + 999}",
            "--dashboard-agent-listen-port=0",
        ]
        command = [f"{sys.prefix}/bin/ray", "start", "--block", "--object-store-memory=100000000", *ports, *options]
        with log.open("w") as file:
            environment = self.environment | {"PYTHONUNBUFFERED": "1"}
            self.nodes.append(subprocess.Popen(command, env=environment, stdout=file, stderr=file))
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.nodes[-1].poll() is not None)
        assert self.nodes[-1].poll() is None, log.read_text()

    def stop(self):
        for node in reversed(self.nodes):
            kill_tree(node)
