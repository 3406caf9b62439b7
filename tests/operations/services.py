"""Real servers for the tests, all on loopback, each stopped by its process id."""

import asyncio
import contextlib
import subprocess
import sys
import threading

import httpx
import psutil

from tests.helpers import BUILT_IN, ROOT, all_ended, free_port, program, standalone_environment, wait_for

SECRET = "labelmill-test-secret-key"


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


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
        self.process.wait()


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
    def __init__(self, environment):
        self.client_port = free_port()
        environment = environment | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": SECRET[::-1],
        }
        command = [sys.executable, "-m", "tests.operations.ray_nodes", str(self.client_port)]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        address, raylet = self.process.stdout.readline().split()
        self.environment, self.last_node = environment | {"RAY_ADDRESS": address}, psutil.Process(int(raylet))

    def stop(self):
        kill_tree(self.process)


class Patient(httpx.HTTPTransport):
    """Prefect answers 503 while its database is locked, and its own client then asks again."""

    def handle_request(self, request):
        def answer():
            response = httpx.HTTPTransport.handle_request(self, request)
            return response.close() if response.status_code == 503 else response

        return wait_for(answer)


class Served:
    def __init__(self, folder, **environment):
        self.folder, port = folder, free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.environment = standalone_environment(PREFECT_HOME=str(folder / "home"), **environment)
        self.command = [sys.executable, "-m", "labelmill", "serve", "--port", str(port)]
        self.api = httpx.Client(transport=Patient(), base_url=f"{self.url}/api", timeout=30)
        self.start()

    def start(self):
        log = self.folder / "serve.log"
        with log.open("w") as file:
            self.process = psutil.Popen(self.command, env=self.environment, stdout=file, stderr=file, cwd=self.folder)
        wait_for(lambda: f"Serving {BUILT_IN[-1]}/default" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def prefect(self, *arguments):
        environment = self.environment | {"PREFECT_API_URL": f"{self.url}/api"}
        command = [program("prefect"), "--no-prompt", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180, cwd=ROOT)

    def deployment(self, name="default", flow="relabel-imagenet"):
        return self.api.get(f"/deployments/name/{flow}/{name}").json()

    def submit(self, flow="relabel-imagenet", /, **parameters):
        deployment = self.deployment(flow=flow)["id"]
        return self.api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": parameters})

    def of_run(self, run_id, kind):
        return self.api.post(f"/{kind}/filter", json={"flow_runs": {"id": {"any_": [run_id]}}}).json()

    def wait(self, run_id, state, seconds=180):
        def reached():
            run = self.api.get(f"/flow_runs/{run_id}").json()
            return run if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

        run = wait_for(reached, seconds, pause=0.25)
        assert run["state_type"] == state, run["state"]
        return run

    def actors(self):
        family = self.process.children(recursive=True)
        return [member for member in family if not all_ended([member]) and "ray::Worker" in "".join(member.cmdline())]
