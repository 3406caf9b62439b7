"""answers.json: what a person has said about an output's images. `annotate` writes it, and every run obeys it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, FiniteFloat, ValidationError

from labelmill.errors import LabelmillError
from labelmill.storage import files
from labelmill.storage.locks import editing
from labelmill.storage.sources.coco import read_json
from labelmill.storage.sources.sidecars import whole_number

FORMAT = 1
Corners = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat],
    AfterValidator(lambda corners: tuple(round(edge, 2) for edge in corners)),
]


class ImageRef(NamedTuple):
    """One sample of an output. Its size and checksum tell it from another picture of the same name."""

    id: str
    size: int | None = None  # of the source's file, in bytes
    checksum: int | None = None
    shard: str | None = None  # its work shard


class DrawnBox(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str  # empty until the person chooses one
    box: Corners
    crowd: bool = False


class Answer(BaseModel):
    name: str
    box: Corners | None = None  # None if it is about the whole image
    right: bool


class AnsweredImage(BaseModel):
    id: str
    size: int | None = None
    checksum: int | None = None
    answers: list[Answer] = []
    original: str | None = None  # the source's label, as the person confirmed or replaced it
    boxes: list[DrawnBox] | None = None  # every object, if the person has finished the image,
    classes: list[str] | None = None  # and the list of classes that they did it for

    def shows(self, image: ImageRef) -> bool:
        pairs = ((self.size, image.size), (self.checksum, image.checksum))
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def names(self) -> list[str]:
        """The classes that the person has seen in it."""
        confirmed = [answer.name for answer in self.answers if answer.right]
        return [*filter(None, [self.original]), *confirmed, *(box.name for box in self.boxes or ())]


class Answers(BaseModel):
    labelmill_answers: int = FORMAT
    images: list[AnsweredImage] = []

    @cached_property
    def by_id(self) -> dict[str, list[AnsweredImage]]:
        found: dict[str, list[AnsweredImage]] = {}
        for image in self.images:
            found.setdefault(image.id, []).append(image)
        return found

    def about(self, image: ImageRef) -> AnsweredImage | None:
        return next((one for one in self.by_id.get(image.id, ()) if one.shows(image)), None)

    def entry(self, image: ImageRef) -> AnsweredImage:
        """The image's entry, which is added if there is none."""
        if (found := self.about(image)) is None:
            self.images.append(found := AnsweredImage(id=image.id, size=image.size, checksum=image.checksum))
            self.by_id.setdefault(image.id, []).append(found)
        return found

    def count(self) -> int:
        return sum(len(image.answers) for image in self.images)


def answers_url(output: str) -> str:
    return f"{output}/answers.json"


def read_answers(output: str) -> Answers:
    if files.describe(url := answers_url(output)) is None:
        return Answers()
    content = read_json(url)
    version = whole_number(content.get("labelmill_answers")) if isinstance(content, dict) else None
    if version is None:
        raise LabelmillError(f"{url} was not written by `labelmill annotate`. Move it elsewhere.")
    if version > FORMAT:
        raise LabelmillError(f"{url} has format {version}, and this labelmill reads up to {FORMAT}. Upgrade it.")
    try:
        return Answers.model_validate(content)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise LabelmillError(f"{url} is damaged at {'.'.join(map(str, error['loc']))}: {error['msg']}.") from None


@contextmanager
def changing_answers(output: str) -> Iterator[Answers]:
    """The answers as they are now. What is changed in them is saved."""
    with editing(url := answers_url(output)):
        before = (answers := read_answers(output)).model_dump_json(exclude_none=True)
        yield answers
        answers.images = [one for one in answers.images if one.answers or one.original or one.boxes is not None]
        if (after := answers.model_dump_json(exclude_none=True)) != before:
            files.write(url, after.encode())
