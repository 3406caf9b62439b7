"""Sources that bring their own annotations: COCO's JSON, and labelmill's datasets."""

from collections.abc import Iterator

from labelmill.storage import files
from labelmill.storage.dataset.reader import Dataset
from labelmill.storage.samples import Sample
from labelmill.storage.sources.coco import images_folder, parse_coco, read_json
from labelmill.storage.sources.options import ReadOptions
from labelmill.storage.sources.sidecars import as_captions, as_label, metadata_text
from labelmill.storage.sources.tables import file_locator


def read_coco(url: str, options: ReadOptions) -> Iterator[Sample]:
    """The samples of a COCO file. Captions keep the file's order, and the largest box gives the label."""
    coco = parse_coco(url, read_json(url))
    if coco.orphans:
        files.log.warning("%s: skipped %s annotations of images that it does not list.", url, coco.orphans)
    if coco.categories and (classless := sum(1 for _ in coco.classless())):
        files.log.warning("%s: skipped %s objects of categories that it does not list.", url, classless)
    locate = file_locator(images_folder(url, options.images))
    for image in coco.images:
        captions = as_captions([image.fields.get("caption"), *(one.get("caption") for one in image.annotations)])
        largest_first = sorted(image.annotations, key=lambda one: -_area(one))
        tags = list(dict.fromkeys(filter(None, (as_label(coco.category(one)) for one in largest_first))))
        fields = {name: value for name, value in image.fields.items() if name not in ("file_name", "width", "height")}
        yield locate(image.file_name)._replace(
            label=next(iter(tags), None), captions=captions or None, tags=tags or None, metadata=metadata_text(fields)
        )


def _area(annotation: dict) -> float:
    try:
        return float(annotation["bbox"][2]) * float(annotation["bbox"][3])
    except KeyError, IndexError, TypeError, ValueError:
        return 0


def read_dataset(location: str) -> Iterator[Sample]:
    """The samples of a labelmill dataset. Its confident labels become tags, and the first of them the label."""
    dataset = Dataset(location)
    rows = dataset.annotations(["id", "captions", "labels", "metadata"])
    for shard in range(len(dataset.index["annotations"])):
        url = dataset.tar_url(shard)
        for (offset, size, _, _), row in zip(dataset.places(shard).tolist(), rows):
            tags = [label["name"] for label in row["labels"] if label["score"] >= dataset.index["likely"]]
            label, stamp = next(iter(tags), None), dataset.index["shardlist"][shard]["sha256"][:20]
            captions = row["captions"] or None
            yield Sample(row["id"], url, size, stamp, label, captions, tags or None, row["metadata"], offset)
