import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn

import tests.toy  # noqa: F401
from labelmill.pages.annotate import application
from labelmill.pages.output import Output
from tests.helpers import label_here, make_source


@pytest.fixture
def serve(tmp_path):
    """Starts the page's own server on a thread, and returns its address."""

    def start(output, images=None, boxes=tmp_path / "boxes.json"):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        app = application(Output(str(output)), images and str(images), str(boxes))
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}/"

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def toy(tmp_path):
    """Runs the toy engine, which calls an image "red" by its first pixel. It has run once, on 120 images."""

    def run(threshold=0.3, pool=None, **sections):
        sections = {"toy": {"threshold": threshold}, "run": {"shard_size": 16}} | sections
        return label_here("toy", tmp_path / "source", tmp_path / "out", pool, **sections)

    make_source(tmp_path / "source", 120)
    run()
    return run
