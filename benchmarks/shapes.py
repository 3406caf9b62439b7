"""Does YOLO-World learn coloured shapes, and name a pair of a colour and a shape that it never saw?

python -m benchmarks.shapes FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import labelmill
from labelmill.storage.boxes import iou

COLOURS = {"red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 80, 220), "yellow": (235, 215, 40)}
NAMES = [f"{colour} {shape}" for colour in COLOURS for shape in ("circle", "square", "triangle")]


def make_shapes(folder, count, seed=0, names=NAMES, side=256):
    """Three shapes in each picture, in three of its quarters. Returns the path of the JSON."""
    random, images, annotations = np.random.default_rng(seed), [], []
    Path(folder, "images").mkdir(parents=True)
    for number in range(count):
        pixels = random.integers(90, 170) + random.integers(-20, 20, (side, side, 3))
        image = Image.fromarray(pixels.astype(np.uint8))
        for quarter in random.permutation(4)[:3]:
            name, size = random.choice(names), int(random.integers(side // 6, side * 2 // 5))
            x, y = (np.array(divmod(quarter, 2)) * side // 2 + random.integers(0, side // 2 - size, 2)).tolist()
            colour, shape = name.split()
            angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
            outline = {
                "circle": (1 + np.stack([np.cos(angles), np.sin(angles)], 1)) / 2,
                "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
                "triangle": [(0.5, 0), (1, 1), (0, 1)],
            }
            polygon = (np.array(outline[shape]) * size + (x, y)).ravel().tolist()
            ImageDraw.Draw(image).polygon(polygon, fill=COLOURS[colour])
            drawn = {"image_id": number, "category_id": NAMES.index(name), "bbox": [x, y, size, size]}
            annotations.append(drawn | {"id": len(annotations) + 1, "segmentation": [polygon]})
        images.append({"id": number, "file_name": f"{seed}-{number:04d}.jpg", "width": side, "height": side})
        image.save(Path(folder, "images", images[-1]["file_name"]), quality=92)
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
    path = Path(folder, "instances.json")
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def main(folder, unseen="red circle"):
    source = make_shapes(folder / "train", 400, 0, [name for name in NAMES if name != unseen])
    print(*labelmill.train_yolo_world(source, folder / "run", preset="cpu", train={"epochs": 20}).lines(), sep="\n")
    truth, predict = (
        json.loads(make_shapes(folder / "test", 200, 1).read_text()),
        labelmill.load_predictor(folder / "run", NAMES),
    )
    found = [predict(Image.open(folder / "test/images" / image["file_name"]))["regions"] for image in truth["images"]]
    right = {True: [], False: []}
    for one in truth["annotations"]:
        (x, y, width, height), name = one["bbox"], NAMES[one["category_id"]]
        near = (box["name"] for box in found[one["image_id"]] if iou(box["box"], [x, y, x + width, y + height]) >= 0.5)
        right[name == unseen].append(next(near, None) == name)
    print(f"Right names: {np.mean(right[False]):.1%} of seen pairs, {np.mean(right[True]):.1%} of the unseen")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
