"""Makes the README's picture: each labelling flow's real output, with its defaults, on a photograph of scikit-image's.

python docs/picture.py
"""

import tempfile
import textwrap
from pathlib import Path

import skimage.data
from PIL import Image, ImageDraw, ImageFont

import labelmill
from labelmill.tasks.report.pictures import colour_labels, draw_record

HEIGHT, GAP = 330, 14
PANELS = [
    (labelmill.relabel_imagenet, "coffee", "label", "n07920052", "label: espresso"),
    (
        labelmill.ground_captions,
        "astronaut",
        "caption",
        "A woman with a helmet, between a flag and a space shuttle",
        None,
    ),
    (labelmill.tag_images, "coffee", "caption", "A coffee on a table, next to a dog", None),
]


def panel(folder, flow, photo, column, value, shown):
    Image.fromarray(getattr(skimage.data, photo)()).save(folder / "photo.png")
    (folder / "source.csv").write_text(f'path,{column}\nphoto.png,"{value}"\n')
    image, record = labelmill.open_dataset(flow(folder / "source.csv", folder / flow.__name__).output)[0]
    labels = [label for label in record["labels"] if label["score"] >= 0.3]
    picture = draw_record(image, record, colour_labels({"labels": labels}), HEIGHT * max(image.size) // image.height)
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
    whole, left = Image.new("RGB", (sum(one.width for one in panels), panels[0].height)), 0
    for one in panels:
        whole.paste(one, (left, 0))
        left += one.width
    whole.save(Path(__file__).with_name("picture.jpg"), quality=88)
