import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco

from labelmill.errors import BadSample
from labelmill.storage import images, masks
from tests.helpers import photo

UPRIGHT = photo("chelsea").resize((90, 60))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first.convert("RGB"), float) - np.asarray(second.convert("RGB"), float)).mean()


# How a camera that writes each EXIF orientation stores the upright rows and columns.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_stored_upright_for_readers_that_ignore_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(STORED[orientation](np.array(UPRIGHT))), "JPEG", exif=exif, quality=95)
    stored = Image.open(io.BytesIO(images.stored_jpeg(data)))
    assert distance(images.decode(data), UPRIGHT) < 4 and distance(stored, UPRIGHT) < 4
    assert stored.getexif().get(0x0112, 1) == 1
    assert (images.stored_jpeg(data) == data) == (orientation == 1)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("CMYK", "JPEG"),
        ("L", "JPEG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGB", "WEBP"),
        ("RGB", "TIFF"),
        ("RGB", "BMP"),
        ("RGB", "AVIF"),
    ],
)
def test_formats_read_as_a_person_sees_them(mode, kind):
    original = UPRIGHT.convert(mode)
    data = saved(original, kind)
    stored = Image.open(io.BytesIO(images.stored_jpeg(data)))
    assert images.decode(data).mode == "RGB" and distance(images.decode(data), original) < 6
    assert stored.format == "JPEG" and stored.mode in ("RGB", "L") and distance(stored, original) < 6


def test_sixteen_bits_are_scaled_and_transparency_is_white():
    grey = UPRIGHT.convert("L")
    assert distance(images.decode(saved(Image.fromarray(np.array(grey, np.uint16) * 257), "PNG")), grey) == 0
    assert images.decode(saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "PNG")).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not in a known image format"),
        (saved(UPRIGHT, "JPEG")[:-400], "truncated"),
        (saved(Image.new("1", (12_000, 11_000)), "PNG"), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_images_say_why(data, reason):
    with pytest.raises(BadSample, match=reason):
        images.decode(data)


@settings(derandomize=True, deadline=None, database=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)), st.integers(1, 4), st.integers(1, 4))
def test_masks_scale_and_round_trip_through_coco(mask, down, across):
    enlarged = np.kron(mask, np.ones((down, across), bool))
    rle = masks.encode(mask, enlarged.shape[::-1])
    assert np.array_equal(coco.decode(rle), enlarged) and np.array_equal(masks.decode(rle, mask.shape[::-1]), mask)
    if mask.any():
        assert masks.bounding_box(rle) == list(Image.fromarray(enlarged).getbbox())


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_jpeg_is_decoded_smaller_and_keeps_its_true_size(orientation, kind):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    photo("coffee").resize((1203, 801)).save(file, kind, exif=exif)
    whole, (small, size) = images.decode(file.getvalue()), images.decode_for(file.getvalue(), 100)
    assert size == whole.size and min(small.size) == (201 if kind == "JPEG" else 801)
    assert np.abs(np.subtract(small.resize((100, 100)), whole.resize((100, 100)), dtype=float)).mean() < 3
