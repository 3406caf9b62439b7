"""Draw a record on its image."""

import base64
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from labelmill.errors import BadSample
from labelmill.storage import files, images, masks
from labelmill.storage.dataset.records import LabelledSample, Record
from labelmill.storage.samples import fetch

_SIDES = (360, 560)  # of a card
_CARD_BYTES, _SMALLEST_SIDE = 36_000, 16
_CONTEXT, _FEWEST_PIXELS = 1.5, 64  # a close-up's side: as a multiple of its box's, and at least
_ORIGINAL_COLOUR = "#38bdf8"
_COLOURS = ("#fb923c", "#a3e635", "#f472b6", "#fde047", "#c4b5fd", "#5eead4", "#fca5a5")


class Exhibit(NamedTuple):
    kept: LabelledSample
    focus: str | None = None  # the label that it is an example of


class Chip(NamedTuple):
    name: str
    score: float
    source: str
    colour: str | None  # None if it is not drawn
    focus: bool


class Card(NamedTuple):
    id: str
    picture: str  # a data URL
    caption: str | None
    labels: list[Chip]
    legend: str  # what the picture shows, for where there are no chips


def draw_card(label_threshold: float, example: Exhibit) -> Card | None:
    kept, focus = example
    try:
        image = images.decode_for(fetch(kept.sample, kept.checksum), _SIDES[0])
    except BadSample:
        return None
    chips = colour_labels(kept.record, label_threshold, focus)
    picture = draw_record(image, kept.record, chips, int(np.clip(max(image.size), *_SIDES)))
    boxed = {region["name"] for region in kept.record["regions"]}
    shown = [chip.name for chip in chips if chip.colour]
    legend = ", ".join(name for name in shown if name in boxed) or f"The whole image: {', '.join(shown) or 'no label'}"
    return Card(
        kept.sample.id, data_url(picture, _CARD_BYTES), next(iter(kept.record["captions"]), None), chips, legend
    )


def draw_cards(label_threshold: float, exhibits: list[Exhibit]) -> list[Card]:
    return list(filter(None, files.prefetch_map(partial(draw_card, label_threshold), exhibits, threads=2)))


def data_url(picture: Image.Image, most_bytes: int) -> str:
    """The picture as text. It is shrunk until that is short enough."""
    while True:
        text = base64.b64encode(images.encode_jpeg(picture, quality=70, optimize=True)).decode()
        if len(text) <= most_bytes or max(picture.size) <= _SMALLEST_SIDE:
            return f"data:image/jpeg;base64,{text}"
        side = max(_SMALLEST_SIDE, 0.95 * (most_bytes / len(text)) ** 0.5 * max(picture.size))
        picture = picture.copy()
        picture.thumbnail((side, side))


def close_up(image: images.Decoded, box: Sequence[float] | None, side: int, whole: bool = False) -> Image.Image:
    """The box, outlined, with some of its surroundings. Without a box, the whole image."""
    size = np.array(image.size, float)
    start, end = np.reshape(box or (0, 0, *size), (2, 2)).clip(0, size)
    reach = size if whole else np.minimum(max(_CONTEXT * (end - start).max(), _FEWEST_PIXELS), size)
    first = ((start + end - reach) / 2).clip(0, size - reach)
    scale, shrink = side / reach.max(), np.divide(image.picture.size, size)
    width, height = (reach * scale).round().clip(1).astype(int).tolist()
    frame = np.minimum(np.hstack([first * shrink, (first + reach) * shrink]), image.picture.size * 2)
    picture = image.picture.resize((width, height), Image.Resampling.BICUBIC, tuple(frame), reducing_gap=2)
    if box:
        corners = (np.hstack([start - first, end - first]) * scale).clip(0, [width - 1, height - 1] * 2)
        pen, line = ImageDraw.Draw(picture), min(4, 1 + side // 120)
        pen.rectangle(corners.tolist(), outline="black", width=line + 1)
        pen.rectangle(corners.tolist(), outline=_COLOURS[3], width=line)
    return picture


def decode_for_close_ups(
    data: bytes, boxes: Iterable[Sequence[float] | None], size: Sequence[int], side: int
) -> images.Decoded:
    """Decode an image of this `size` no larger than its smallest close-up needs."""
    if not all(size):  # no stage has read it
        return images.decode_for(data, side)
    reach = min(_CONTEXT * max(box[2] - box[0], box[3] - box[1], 1) if box else max(size) for box in boxes)
    return images.decode_for(data, max(1, round(side * min(size) / min(reach, max(size)) / 1.5)))


def colour_labels(record: Record, label_threshold: float = 0, focus: str | None = None) -> list[Chip]:
    chips: list[Chip] = []
    for label in record["labels"]:
        drawn = sum(chip.colour in _COLOURS for chip in chips)
        colour = _ORIGINAL_COLOUR if label["source"] == "original" else _COLOURS[drawn % len(_COLOURS)]
        shown = label["score"] >= label_threshold
        in_focus = label["name"] == focus
        chips.append(Chip(label["name"], label["score"], label["source"], colour if shown else None, in_focus))
    return chips


def draw_record(
    image: images.Decoded, record: Record, chips: list[Chip], side: int, instances: bool = False
) -> Image.Image:
    """Draws the regions of the coloured labels: every box, but each name's best mask alone, unless of `instances`."""
    colours = {chip.name: chip.colour for chip in chips if chip.colour}
    scale = side / max(image.size)
    size = (max(1, round(image.size[0] * scale)), max(1, round(image.size[1] * scale)))
    pixels = np.array(image.picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=2))
    shown = [region for region in record["regions"] if region["name"] in colours]
    best = {region["name"]: region for region in sorted(shown, key=lambda region: region["score"])}
    shown = [region for region in shown if instances or not region.get("mask") or best[region["name"]] is region]
    for region in shown:
        if region.get("mask"):
            mask, colour = masks.decode(region["mask"], size), np.array(ImageColor.getrgb(colours[region["name"]]))
            padded = np.pad(mask, 2)
            inner = padded[4:, 2:-2] & padded[:-4, 2:-2] & padded[2:-2, 4:] & padded[2:-2, :-4]
            pixels[mask] = 0.75 * pixels[mask] + 0.25 * colour
            pixels[mask & ~inner] = colour
    picture = Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(text_size := max(13, min(20, side // 28)))
    for region in shown:
        if not region.get("mask"):
            pen.rectangle([value * scale for value in region["box"]], outline=colours[region["name"]], width=2)
    taken: list[tuple[float, float, float]] = []
    for region in shown:
        left, top = (value * scale for value in region["box"][:2])
        text = " ".join(region["name"].split())[:30]
        width = pen.textlength(text, font) + 6
        left = max(0, min(left, size[0] - width))
        while any(abs(top - y) < text_size + 4 and left < end and start < left + width for start, end, y in taken):
            top += text_size + 4
        taken.append((left, left + width, top))
        pen.rectangle((left, top, left + width, top + text_size + 3), fill=colours[region["name"]])
        pen.text((left + 3, top), text, "black", font)
    return picture
