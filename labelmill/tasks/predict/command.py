"""`labelmill predict`: run a trained model on images."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from labelmill.errors import BadSample, LabelmillError
from labelmill.memory import keep_freed_memory, loading
from labelmill.settings.predict import PredictSettings
from labelmill.storage import files, images
from labelmill.storage.dataset.records import Record
from labelmill.storage.exports.replacing import check_replaceable, replacing
from labelmill.storage.files import AnyPath
from labelmill.storage.model_file import open_model
from labelmill.storage.samples import Sample
from labelmill.storage.sources.examples import Example, load_image, place_of
from labelmill.storage.sources.options import is_litter
from labelmill.tasks.predict.predictor import Predictor, trainer_package

_DECODERS = min(8, os.cpu_count() or 1)
_DRAWN_SIDES = (480, 1600)


def load_predictor(path: AnyPath, prompts: Sequence[str] = (), **settings: Any) -> Predictor:
    """A function from a PIL image to its record. Takes each section of `predict`'s settings as a dictionary."""
    parsed, model = PredictSettings.parse(settings), open_model(os.fspath(path))
    prompts = list(dict.fromkeys([prompts] if isinstance(prompts, str) else prompts))
    if not all(map(str.strip, prompts)):
        raise LabelmillError("A prompt is blank.")
    keep_freed_memory()
    with loading():
        return import_module(f"{trainer_package(model.metadata)}.predictor").load(model, prompts, parsed)


def predict(
    run: AnyPath, images: Iterable[AnyPath], prompts: Sequence[str] = (), draw: AnyPath | None = None, **settings: Any
) -> Iterator[Record]:
    """The records of files and folders, in order. With `draw`, each is also drawn to a picture in that folder."""
    examples = list(named_images(map(str, [images] if isinstance(images, str | os.PathLike) else images)))
    return (
        record | {"picture": _draw(example, record, files.absolute(draw))} if draw and "error" not in record else record
        for example, record in predict_each(load_predictor(run, prompts, **settings), examples)
    )


def write_records(records: Iterable[Record], output: str | None) -> int:
    """Write records as JSON Lines, to a file or else to stdout. It raises at the end if an image was unreadable."""
    count, failures = 0, []
    if output:
        check_replaceable(files.absolute(output))
    with replacing(files.absolute(output)) if output else nullcontext() as file:
        for record in records:
            count += 1
            failures += [f"{record['id']}: {record['error']}"] if "error" in record else []
            if file:
                file.write(f"{json.dumps(record)}\n".encode())
            else:
                print(json.dumps(record), flush=True)
    if failures:
        raise LabelmillError(f"{len(failures):,} of {count:,} images could not be read. The first is {failures[0]}.")
    return count


def named_images(locations: Iterable[str]) -> Iterator[Example]:
    """Files as they are named, and the images under folders."""
    for location in locations:
        url = files.absolute(location)
        entry = files.describe(url, retry_seconds=0) or files.Entry(url, -1, "")
        found = [entry]
        if entry.is_folder:
            inside = files.walk(url, lambda _, entries: [one for one in entries if not is_litter(one.name)])
            if not (found := sorted(one for one in inside if images.is_image_name(one.name) or one.size < 0)):
                raise LabelmillError(f"{location} holds no images.")
        for one in found:
            name = location.rstrip("/") + one.url.removeprefix(url)
            yield place_of(Sample(name, one.url, one.size))


def predict_each(predictor: Predictor, examples: Iterable[Example]) -> Iterator[tuple[Example, Record]]:
    """Each example with its record, in order. That of an unreadable image has only its id and an `error`."""

    def prepare(example: Example) -> tuple[Example, Any, Any]:
        try:
            picture, size = load_image(example, predictor.side)
            return example, predictor.prepare(picture), size
        except BadSample as failure:
            return example, failure, None

    ready = files.prefetch_map(prepare, examples, _DECODERS, window=predictor.batch_size + _DECODERS)
    for batch in files.chunked(ready, predictor.batch_size):
        readable = [one for one in batch if one[2]]
        records = iter(predictor.records([one[1] for one in readable], [one[2] for one in readable]))
        for example, prepared, size in batch:
            yield example, {"id": example["id"], **(next(records) if size else {"error": str(prepared)})}


def _draw(example: Example, record: Record, folder: str) -> str:
    """Draw a record to a new picture, and return its URL. A name that is taken gets a number."""
    from labelmill.tasks.report.pictures import colour_labels, draw_record

    side = min(max(_DRAWN_SIDES[0], record["width"], record["height"]), _DRAWN_SIDES[1])
    picture = draw_record(load_image(example, side), record, colour_labels(record), side, instances=True)
    stem = example["url"].rpartition("/")[2].rsplit(".", 1)[0][:100]
    urls = (f"{folder}/{stem}{f'-{number}' if number > 1 else ''}.jpg" for number in range(1, 1 << 30))
    url = next(url for url in urls if files.describe(url) is None)
    files.write(url, images.encode_jpeg(picture, quality=92))
    return url
