"""`labelmill annotate`: a local page on which a person corrects boxes and checks labels."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from labelmill.errors import BadSample, LabelmillError
from labelmill.flows.runtime.server import same_origin_only
from labelmill.pages.checking import checking_routes, draws_of
from labelmill.pages.correcting import correcting_routes
from labelmill.pages.output import Output
from labelmill.storage import files
from labelmill.storage.answers import read_answers

_POLICY = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'", "Referrer-Policy": "same-origin"}


def annotate(dataset: str, folder: str | None, boxes: str, port: int) -> None:
    """Serve the page. Its address holds a secret, so that other users of this machine cannot reach it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise LabelmillError(f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another --port.") from None
    with listener:
        outer, secret = FastAPI(openapi_url=None), secrets.token_urlsafe(16)
        outer.mount(f"/{secret}", application(Output(files.absolute(dataset)), folder, files.absolute(boxes)))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/"
        print(f"Open {address}\nBoxes are saved to {boxes} as you go, and answers in the dataset.", flush=True)
        guarded = same_origin_only(outer, loopback=True)
        config = uvicorn.Config(guarded, log_level="warning", lifespan="off", interface="asgi3")
        uvicorn.Server(config).run([listener])


def application(output: Output, folder: str | None, boxes: str) -> FastAPI:
    app, draws = FastAPI(openapi_url=None), draws_of(output, output.dataset) if output.dataset is not None else None
    read_answers(output.folder)  # a damaged file is found before any work
    app.include_router(correcting_routes(output, folder, boxes, draws.listed if draws else None))
    if output.dataset is not None and draws:
        app.include_router(checking_routes(output, output.dataset, draws))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))

    @app.exception_handler(BadSample)
    @app.exception_handler(LabelmillError)
    def explain(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 422 if isinstance(error, BadSample) else 503)

    @app.middleware("http")
    async def with_policy(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        (response := await respond(request)).headers.update(_POLICY)
        return response

    return app
