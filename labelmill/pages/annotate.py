"""`labelmill annotate`: a local page on which a user drags a box, and the labeler ranks its classes."""

import secrets
import socket
import threading
from functools import lru_cache
from importlib.resources import files as package_files
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import FastAPI, HTTPException, Path, Response
from pydantic import BaseModel, Field

from labelmill.errors import BadSample, LabelmillError
from labelmill.flows.runtime.server import same_origin_only
from labelmill.pages.drawn_boxes import Annotations
from labelmill.storage import files, images
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.sources.examples import from_dataset, load_image
from labelmill.tasks.predict.command import named_images
from labelmill.tasks.relabel.tools.region_classifier import RegionClassifier

_RANKED, _SHOWN_SIDE = 8, 1600
Corners = Annotated[list[Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=4, max_length=4)]


class Drawn(BaseModel):
    box: Corners


class Named(Drawn):
    name: Annotated[str, Field(min_length=1)]


def annotate(dataset: Dataset, folder: str | None, output: str, port: int) -> None:
    """Serve the page. Its address holds a secret, so that other users of this machine cannot reach it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise LabelmillError(f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another --port.") from None
    outer, secret = FastAPI(openapi_url=None), secrets.token_urlsafe(16)
    outer.mount(f"/{secret}", _application(dataset, folder, files.absolute(output)))
    print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/{secret}/\nEach change is saved to {output}.", flush=True)
    guarded = same_origin_only(outer, loopback=True)
    config = uvicorn.Config(guarded, log_level="warning", lifespan="off", interface="asgi3")
    uvicorn.Server(config).run([listener])


def _application(dataset: Dataset, folder: str | None, output: str) -> FastAPI:
    if folder:
        examples = [one | {"id": one["id"].removeprefix(f"{folder.rstrip('/')}/")} for one in named_images([folder])]
    else:
        kept = ("id", "url", "offset", "size", "width", "height")
        examples = [{key: one[key] for key in kept} | {"regions": []} for one in from_dataset(dataset.folder).examples]
    classifier, busy = RegionClassifier(dataset), threading.Lock()
    saved, app = Annotations(output, classifier.names), FastAPI(openapi_url=None)
    number_in_path = Path(ge=0, lt=len(examples))

    def picture(number: int, side: int) -> images.Decoded:
        try:
            return load_image(examples[number], side)
        except BadSample as failure:
            raise HTTPException(422, f"{examples[number]['id']}: {failure}") from None

    @lru_cache(32)
    def opened(number: int) -> tuple[tuple[int, int], Any]:
        image = picture(number, classifier.side)
        return image.size, classifier.cells([classifier.prepare(image.picture)])[0]

    @app.get("/")
    @app.get("/annotate.{suffix}")
    def page(suffix: Literal["html", "js", "css"] = "html") -> Response:
        policy = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}
        content = package_files(__package__).joinpath(f"annotate.{suffix}").read_bytes()
        return Response(content, media_type="text/javascript" if suffix == "js" else f"text/{suffix}", headers=policy)

    @app.get("/about")
    def about() -> dict[str, Any]:
        return {"count": len(examples), "classes": classifier.names}

    @app.get("/images/{number}/picture")
    def shown(number: int = number_in_path) -> Response:
        image = picture(number, _SHOWN_SIDE).picture
        image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        return Response(images.encode_jpeg(image, quality=92), media_type="image/jpeg")

    @app.get("/images/{number}")
    def open_image(number: int = number_in_path) -> dict[str, Any]:
        with busy:
            return {"id": examples[number]["id"], "size": opened(number)[0], "boxes": saved.of(examples[number]["id"])}

    @app.post("/images/{number}/rank")
    def rank(drawn: Drawn, number: int = number_in_path) -> list[dict[str, Any]]:
        with busy:
            size, cells = opened(number)
        fractions = [min(1, value / side) for value, side in zip(drawn.box, size * 2)]
        scores = classifier.judge_box(cells, fractions, examples[number]["id"]).exp()
        best = scores.topk(min(_RANKED, len(classifier.names)))
        ranked = zip(*(one.tolist() for one in best))
        return [{"name": classifier.names[index], "score": score} for score, index in ranked]

    @app.put("/images/{number}/boxes")
    def save(boxes: list[Named], number: int = number_in_path) -> None:
        with busy:
            try:
                saved.save(examples[number]["id"], opened(number)[0], [one.model_dump() for one in boxes])
            except LabelmillError as error:
                raise HTTPException(507, str(error)) from None

    return app
