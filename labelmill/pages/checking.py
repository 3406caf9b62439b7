"""The requests of the page's Check tab."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel

from labelmill.errors import BadSample
from labelmill.pages.correcting import jpeg_response
from labelmill.pages.output import Output
from labelmill.settings.registry import has_boxes
from labelmill.storage import images
from labelmill.storage.answers import Answer, Answers, changing_answers, read_answers
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.sources.sidecars import spelling
from labelmill.tasks.report.pictures import close_up
from labelmill.tasks.review.draws import Drawn, Draws, Lottery, saved_draws
from labelmill.tasks.review.precision import class_precisions, measure_precision

_GRID, _SIDES, _RECORDS_READ = 20, (400, 1400), 20_000


class Reply(BaseModel):
    number: int
    right: bool | None = None  # None takes an answer back
    original: str | None = None  # for a suspect


def draws_of(output: Output, dataset: Dataset) -> Draws:
    """The run's own, or for a dataset without them, from as many records as can be read at once."""
    if draws := saved_draws(dataset.folder, dataset.index):
        return draws
    lottery = Lottery(has_boxes(dataset.index["lineage"]), None, dataset.index["likely"])
    for image, record in output.records(_RECORDS_READ):
        lottery.add(image, record)
    return lottery.draws()


def checking_routes(output: Output, dataset: Dataset, draws: Draws) -> APIRouter:
    queues = {("random", ""): draws.random, ("left_out", ""): draws.left_out, ("suspects", ""): draws.suspects}
    queues |= {("random", name): labels for name, labels in draws.by_class.items()}
    every = [(kind, label) for (kind, _), labels in queues.items() for label in labels]
    numbers = {id(label): number for number, (_, label) in enumerate(every)}
    routes, spellings = APIRouter(prefix="/check"), {spelling(name): name for name in dataset.classes}

    def is_open(kind: str, label: Drawn, answers: Answers) -> bool:
        if kind == "suspects":
            return not ((said := answers.about(label.image)) and said.original)
        return draws.answer(label, answers) is None

    def figures(answers: Answers) -> dict[str, Any]:
        overall = measure_precision(draws, draws.random, answers)
        classes = {name: one._asdict() for name, one in class_precisions(draws, answers).items()}
        return {"answers": answers.count(), "precision": overall and overall._asdict(), "classes": classes}

    @routes.get("/about")
    def about() -> dict[str, Any]:
        offered = {"classes": list(draws.by_class), "left_out": bool(draws.left_out), "suspects": bool(draws.suspects)}
        return offered | {"per_box": draws.per_box, "figures": figures(read_answers(output.folder))}

    @routes.get("/labels")
    def grid(
        kind: Literal["random", "left_out", "suspects"],
        name: str = "",
        skip: Annotated[list[int] | None, Query()] = None,
    ) -> list[dict[str, Any]]:
        """The next that have no answer. Their scores are not told, which would sway the answers."""
        answers, labels = read_answers(output.folder), queues.get((kind, name), [])
        waiting = [one for one in labels if numbers[id(one)] not in (skip or ()) and is_open(kind, one, answers)][
            :_GRID
        ]
        return [
            {"number": numbers[id(one)], "id": one.image.id, "name": one.name, "likelier": one.likelier}
            for one in waiting
        ]

    @routes.get("/labels/{number}/picture")
    def picture(number: int = Path(ge=0, lt=len(every) or 1), large: bool = False) -> Response:
        label, side = every[number][1], _SIDES[large]
        image = images.decode_for(output.locate(label.image).data, _SIDES[large or draws.per_box])
        shown = close_up(image, label.box, side, whole=large or not draws.per_box)
        return jpeg_response(images.encode_jpeg(shown, quality=88))

    @routes.post("/answers")
    def answer(replies: list[Reply]) -> dict[str, Any]:
        if not all(0 <= reply.number < len(every) for reply in replies):
            raise BadSample("there is no such label")
        labels = [every[reply.number][1] for reply in replies]
        known = [one.image if one.image.checksum is not None else output.locate(one.image).image for one in labels]
        with changing_answers(output.folder) as answers:
            for reply, label, image in zip(replies, labels, known):
                said, (name, box) = answers.entry(image), draws.question(label)
                if every[reply.number][0] == "suspects":
                    said.original = reply.original and class_named(reply.original)
                else:
                    said.answers = [one for one in said.answers if (one.name, one.box) != (name, box)]
                    said.answers += [] if reply.right is None else [Answer(name=name, box=box, right=reply.right)]
        return figures(answers)

    def class_named(name: str) -> str:
        if name not in dataset.classes and spelling(name) not in spellings:
            raise BadSample(f"the dataset has no class {name!r}")
        return name if name in dataset.classes else spellings[spelling(name)]

    return routes
