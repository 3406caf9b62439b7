"""Image bytes to the upright RGB picture that a person sees, and to the JPEG that a shard stores."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from labelmill.errors import BadSample

MAX_PIXELS = 120_000_000
_MAX_JPEG_SIDE = 65_500
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
# Includes formats that are not read, so that such a file is a reject with a reason rather than unseen.
EXTENSIONS = frozenset("jpg jpeg jpe jfif png webp gif tif tiff bmp avif jp2 ppm pgm pbm heic heif jxl".split())  # noqa: SIM905

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Decoded(NamedTuple):
    picture: Image.Image
    size: tuple[int, int]  # the image's true one


def is_image_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in EXTENSIONS


def decode(data: bytes) -> Image.Image:
    return decode_for(data, 0).picture


def decode_for(data: bytes, side: int) -> Decoded:
    """Decode an image. Unless `side` is 0, a JPEG that is much larger than that is decoded smaller."""
    if not data:
        raise BadSample("unreadable image: the file is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS or max(image.size) > _MAX_JPEG_SIDE:
            raise Image.DecompressionBombError
        width, height = whole = image.size
        shrunk = side and image.draft(None, (side * 3 // 2,) * 2) and image.size != whole
        image.load()
        turned = shrunk and image.getexif().get(ExifTags.Base.Orientation) in range(5, 9)
        ImageOps.exif_transpose(image, in_place=True)
        return Decoded(_as_seen(image), (height, width) if turned else whole if shrunk else image.size)
    except UnidentifiedImageError:
        raise BadSample("unreadable image: not in a known image format") from None
    except Image.DecompressionBombError:
        raise BadSample(f"image too large: over {MAX_PIXELS:,} pixels, or {_MAX_JPEG_SIDE:,} on one side") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise BadSample(f"unreadable image: {error}") from None


def _as_seen(image: Image.Image) -> Image.Image:
    if image.mode == "RGB" and not image.has_transparency_data:
        return image
    if image.mode[0] in "IF":  # convert() would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode[0] == "I" else 1
        image = Image.fromarray((values * (255 / max(white, float(values.max())))).clip(0).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def stored_jpeg(data: bytes) -> bytes:
    """The source's own bytes if every reader sees the labelled picture in them; otherwise that picture."""
    if data.startswith(b"\xff\xd8"):
        header = Image.open(io.BytesIO(data))
        if header.mode in ("RGB", "L") and header.getexif().get(ExifTags.Base.Orientation, 1) not in range(2, 9):
            return data
    return encode_jpeg(decode(data), quality=95, subsampling=0)


def encode_jpeg(image: Image.Image, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **options)
    return buffer.getvalue()


def padded_crop(image: Decoded, box: Sequence[float], side: int) -> Image.Image:
    """A square picture of `box`, which is in the pixels of the image's true size."""
    left, top, right, bottom = np.divide(box, image.size * 2) * (image.picture.size * 2)
    scale = side / max(right - left, bottom - top)
    size = (math.ceil((right - left) * scale - 1e-3), math.ceil((bottom - top) * scale - 1e-3))
    crop = image.picture.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom), reducing_gap=3)
    return ImageOps.pad(crop, (side, side), color="grey")


def square(image: Image.Image | None, side: int, resample: Image.Resampling = Image.Resampling.BICUBIC) -> np.ndarray:
    assert image is not None
    return np.array(image.resize((side, side), resample, reducing_gap=3))
