"""The requests of the page's Correct tab."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Path, Response

from labelmill.errors import BadSample
from labelmill.pages.box_file import BoxFile, Entry
from labelmill.pages.offers import offers_of_class_list, offers_of_dataset, offers_of_folder
from labelmill.pages.output import Output
from labelmill.pages.ranking import Ranker
from labelmill.pages.tutor import Tutor
from labelmill.pages.workbench import Change, Workbench
from labelmill.storage import files, images
from labelmill.storage.answers import Corners, DrawnBox
from labelmill.storage.samples import fetch
from labelmill.tasks.ground.objects.live import LiveFit
from labelmill.tasks.ground.objects.saved import SavedRun, read_saved_run
from labelmill.tasks.ground.objects.scoring import Fit

_LARGEST_SIDE, _NAMES_SUGGESTED = 4096, 5000


def jpeg_response(data: bytes) -> Response:
    return Response(data, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


def correcting_routes(output: Output, folder: str | None, url: str, listed: list[str] | None) -> APIRouter:
    """`url` is the COCO file, and `listed` has the dataset's classes if the user has fixed them."""
    bench, ranker = _set_up(output, folder, url, listed)
    routes, place_in_path = APIRouter(), Path(ge=0, lt=bench.count)

    @routes.get("/about")
    def about() -> dict[str, Any]:
        known = {"classes": bench.classes[: None if bench.listed else _NAMES_SUGGESTED], "listed": bench.listed}
        return known | {"count": bench.count, "start": bench.start, "file": bench.file.url, "ranks": bool(ranker)}

    @routes.get("/status")
    def status() -> dict[str, Any]:
        return bench.status()

    @routes.get("/images/{place}")
    def open_image(place: int = place_in_path) -> dict[str, Any]:
        if ranker:
            ranker.expect(bench.offer(place))
        return bench.open(place)

    @routes.put("/images/{place}")
    def save(change: Change, place: int = place_in_path) -> dict[str, Any]:
        return bench.save(place, change)

    @routes.get("/images/{place}/picture")
    def picture(place: int = place_in_path) -> Response:
        data = (offer := bench.offer(place)).locate().data
        if max(offer.facts.size) <= _LARGEST_SIDE:
            return jpeg_response(images.stored_jpeg(data))
        shown = images.decode_for(data, _LARGEST_SIDE // 3).picture
        shown.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        return jpeg_response(images.encode_jpeg(shown, quality=92))

    @routes.post("/images/{place}/rank")
    def rank(box: Annotated[Corners, Body(embed=True)], place: int = place_in_path) -> list[dict[str, Any]]:
        if ranker is None:
            raise HTTPException(404, "This dataset has no labeler.")
        return ranker.rank(bench.offer(place), box)

    return routes


def _set_up(output: Output, folder: str | None, url: str, listed: list[str] | None) -> tuple[Workbench, Ranker | None]:
    offers, dataset = offers_of_folder(folder) if folder else None, output.dataset
    if run := read_saved_run(output.folder):
        classes = [one.name for one in run.classes]
        file = BoxFile(url, classes, [] if files.describe(url) else [*_entries_of_examples(run)])
        fit = LiveFit.without_examples(Fit.from_bytes(files.read(run.fit)).scoring, run.classes)
        offers = offers or offers_of_class_list(output, run, fit)
        return Workbench(offers, file, classes, True, output.folder, Tutor(run, fit)), None
    classes = dataset.classes if dataset else []
    relabelled = dataset if dataset and "labeler" in dataset.index["lineage"]["fitted"] else None
    file = BoxFile(url, classes if relabelled else ())
    bench = Workbench(offers or offers_of_dataset(output), file, classes, listed is not None, output.folder, None)
    return bench, Ranker(relabelled) if relabelled else None


def _entries_of_examples(run: SavedRun) -> Iterator[Entry]:
    """So that a new file can take the place of the run's `examples.path`."""
    for sample, checksum, objects, known, chosen in run.examples:
        try:
            width, height = images.decode_for(fetch(sample, checksum), 64).size
        except BadSample as failure:
            files.log.warning("The run's example %s is left out: %s.", sample.url, failure)
            continue
        yield Entry(
            file_name=sample.id,
            width=width,
            height=height,
            file_size=sample.size,
            crc32=checksum,
            path=sample.url,
            offset=sample.offset,
            chosen=chosen,
            done=True,
            boxes=[
                DrawnBox(name=run.classes[kind].name, box=(corners * ([width, height] * 2)).tolist(), crowd=bool(crowd))
                for corners, kind, crowd in zip(*objects)
            ],
            unlabelled=[one.name for one, complete in zip(run.classes, known) if not complete],
        )
