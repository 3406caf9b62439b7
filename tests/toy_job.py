"""Runs of the toy flow over a small source, and what they should give."""

from PIL import Image

import labelmill
from tests.helpers import make_source, processed, records
from tests.toy import run_toy


class ToyJob:
    """A source of 60 images, and runs over it."""

    def __init__(self, folder):
        self.folder, self.source, self.output = folder, folder / "source", folder / "out"
        self.ids = make_source(self.source, 60)

    def __call__(self, toy=None, run=None, write=None, **settings):
        (self.folder / "batches").unlink(missing_ok=True)
        return run_toy(
            self.source,
            settings.pop("output", self.output),
            toy={"journal": str(self.folder), **(toy or {})},
            run={"shard_size": 8, **(run or {})},
            write={"shard_mb": 0.012, **(write or {})},
            **settings,
        )

    @property
    def processed(self):
        return sorted(processed(self.folder))

    def tars(self):
        return [self.output / tar["url"] for tar in labelmill.open_dataset(self.output).index["shardlist"]]

    def expected(self, threshold=0.5):
        """The names that each readable image should get, worked out without the pipeline."""
        paths = self.source.glob("*/*.jpg")
        red = {path: Image.open(path).getpixel((0, 0))[0] / 255 >= threshold for path in paths}
        return {f"{path.parent.name}/{path.name}": [path.parent.name] + ["red"] * red[path] for path in red}

    def labels(self, output=None):
        return {
            name: [one["name"] for one in record["labels"]] for name, record in records(output or self.output).items()
        }
