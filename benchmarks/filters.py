"""What each filter of ground-captions removes, on COCO images with captions that are made wrong on purpose.

python -m benchmarks.filters COCO_FOLDER    # it holds captions.json, instances.json, aliases.json and images/
"""

import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import labelmill
from benchmarks.ground import first_captions, write_table
from labelmill.storage.files import read_table

IMAGES = 300


def wrong_captions(scratch, captions):
    swapped = zip(captions, [*list(captions.values())[1:], next(iter(captions.values()))])
    labelmill.ground_captions(write_table(f"{scratch}/swapped.csv", swapped), f"{scratch}/swapped")
    reasons = Counter(read_table(f"{scratch}/swapped/rejected.parquet")["reason"].to_pylist())
    print(f"Given another image's caption, {reasons.total() / len(captions):.1%} are rejected: {dict(reasons)}")


def absent_objects(scratch, captions, folder):
    """The absent class is drawn from the other images' objects, so it is a common one, and "person" never is."""
    coco, draw = json.loads((folder / "instances.json").read_text()), random.Random(0)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    present = {(files[one["image_id"]], names[one["category_id"]]) for one in coco["annotations"]}
    objects = sorted(name for _, name in present if name != "person")
    absent = {
        path: draw.choice(
            [name for name in objects if (path.name, name) not in present and name not in caption.lower()]
        )
        for path, caption in captions.items()
    }
    spoiled = [(path, f"{caption.rstrip('.')}, and a {absent[path]}.") for path, caption in captions.items()]
    source, output = write_table(f"{scratch}/absent.csv", spoiled), f"{scratch}/absent"

    def step(title, **decide):
        labelmill.ground_captions(source, output, decide=decide, write={"tars": False})
        dataset = labelmill.open_dataset(output)
        figures = labelmill.evaluate(output, folder / "instances.json", aliases=folder / "aliases.json").figures
        figures |= figures["per_image"]
        wrong = sum(one["name"] == absent[Path(row["id"])] for row in dataset.annotations() for one in row["regions"])
        print(f"| {title} | {figures['boxes']:,} | {wrong} | {figures['precision']:.3f} | {figures['recall']:.3f} |")

    print("| After | Boxes | On the absent object | Precision | Recall |")
    step("The detector", threshold=0)
    step("NMS per phrase", threshold=1e-9, image_threshold=0, relative=False)
    step("Dropping nested boxes", threshold=1e-9, image_threshold=0)
    step("The threshold", image_threshold=0)
    step("The image filter: the default")
    for confidence in (0.15, 0.18, 0.2, 0.25, 0.3):
        alone = {"formulas": "confidence", "threshold": confidence, "image_threshold": 0, "relative": False}
        step(f"NMS and the detector's confidence alone, at {confidence}", **alone)


def main(folder):
    captions = dict(list(first_captions(folder).items())[-IMAGES:])
    with tempfile.TemporaryDirectory() as scratch:
        wrong_captions(scratch, captions)
        absent_objects(scratch, captions, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
