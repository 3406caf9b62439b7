"""Makes the README's picture: each labelling flow's real output, with its defaults, on a photograph of scikit-image's.

python docs/picture.py
"""

import tempfile
import textwrap
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont, ImageOps

import labelmill
from labelmill.storage.images import Decoded
from labelmill.tasks.report.pictures import colour_labels, draw_record

HEIGHT, GAP = 330, 14
PANELS = [
    (labelmill.relabel_imagenet, "chelsea coffee", "label", "n02123045", "the label tabby"),
    (
        labelmill.ground_captions,
        "astronaut",
        "caption",
        "A woman with a helmet, between a flag and a space shuttle",
        None,
    ),
    (labelmill.tag_images, "coffee", "caption", "A coffee on a table, next to a dog", None),
]


def side_by_side(pictures):
    return Image.fromarray(np.hstack(pictures))


def panel(folder, flow, photo, column, value, shown):
    parts = [Image.fromarray(getattr(skimage.data, name)()) for name in photo.split()]
    side_by_side([ImageOps.fit(one, (380, 400)) for one in parts] if parts[1:] else parts).save(folder / "photo.png")
    (folder / "source.csv").write_text(f'path,{column}\nphoto.png,"{value}"\n')
    image, record = labelmill.open_dataset(flow(folder / "source.csv", folder / flow.__name__).output)[0]
    labels = [label for label in record["labels"] if label["score"] >= 0.3]
    side = HEIGHT * max(image.size) // image.height
    picture = draw_record(Decoded(image, image.size), record, colour_labels({"labels": labels}), side)
    framed = Image.new("RGB", (picture.width + GAP, HEIGHT + 130), "white")
    framed.paste(picture, (GAP // 2, 32))
    found = ", ".join(f"{label['name']} {label['score']:.2f}" for label in labels)
    lines = [
        line for text in (f"In: {shown or value}", f"Out: {found}") for line in textwrap.wrap(text, picture.width // 8)
    ]
    pen = ImageDraw.Draw(framed)
    pen.text((GAP // 2, 4), flow.__name__.replace("_", "-"), "black", ImageFont.load_default(20))
    pen.multiline_text((GAP // 2, HEIGHT + 38), "\n".join(lines), "#333", ImageFont.load_default(16))
    return framed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        panels = [panel(Path(scratch), *one) for one in PANELS]
    side_by_side(panels).save(Path(__file__).with_name("picture.jpg"), quality=88)
