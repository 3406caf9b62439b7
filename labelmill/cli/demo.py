"""Relabel the photographs that scikit-image and scikit-learn ship."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

import labelmill
from labelmill.errors import LabelmillError
from labelmill.tasks.run import Outcome

_FOLDER = "labelmill-demo"
# Each photograph gets one ImageNet class, by its WordNet id.
_PHOTOGRAPHS = {
    "n02123045/cat.png": "skimage/data/chelsea.png",
    "n07920052/coffee.png": "skimage/data/coffee.png",
    "n04008634/rocket.jpg": "skimage/data/rocket.jpg",
    "n03791053/motorcycle.png": "skimage/data/motorcycle_left.png",
    "n04266014/astronaut.png": "skimage/data/astronaut.png",
    "n04485082/cameraman.png": "skimage/data/camera.png",
    "n03877845/pagoda.jpg": "sklearn/datasets/images/china.jpg",
    "n11939491/flower.jpg": "sklearn/datasets/images/flower.jpg",
}
_SIDE_BY_SIDE = {
    "n02123045/cat-and-coffee.jpg": ("n02123045/cat.png", "n07920052/coffee.png"),
    "n11939491/flower-and-pagoda.jpg": ("n11939491/flower.jpg", "n03877845/pagoda.jpg"),
}


def run_demo() -> Outcome:
    photos = Path(_FOLDER, "photos")
    try:
        lay_out_photographs(photos)
    except OSError as error:
        raise LabelmillError(f"Cannot put the demo's photographs in {photos.absolute()}: {error}") from None
    # Without the scorer, the download is 190 MB instead of 1 GB.
    return labelmill.relabel_imagenet(photos, Path(_FOLDER, "dataset"), preset="cpu", scorer={"model": None})


def lay_out_photographs(photos: Path) -> None:
    """Copy the demo's photographs into class folders, leaving any that are there already."""
    for name, shipped in _PHOTOGRAPHS.items():
        package, _, path = shipped.partition("/")
        found = find_spec(package)
        assert found is not None and found.origin is not None
        if not (photos / name).exists():
            (photos / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(found.origin).parent / path, photos / name)
    for name, halves in _SIDE_BY_SIDE.items():
        if not (photos / name).exists():
            pair = Image.new("RGB", (900, 300))
            for place, half in enumerate(halves):
                pair.paste(Image.open(photos / half).resize((450, 300)), (450 * place, 0))
            pair.save(photos / name, quality=92)
