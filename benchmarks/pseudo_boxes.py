"""YOLO-World trained on true boxes, and on what ground-captions makes of the same images' captions.

python -m benchmarks.pseudo_boxes COCO FOLDER [GROUNDED]

GROUNDED is ground-captions' output for all of COCO, if that is at hand.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import labelmill
from benchmarks.measure import coco_part
from labelmill.storage.exports import export
from labelmill.storage.saved import open_model
from labelmill.tasks.evaluation.runs import evaluate_run

TRAINED, EPOCHS = 1100, 12

if __name__ == "__main__":
    coco, folder = map(Path, sys.argv[1:3])
    true = coco_part(coco / "instances.json", folder / "true.json", 0, TRAINED)
    held_out = coco_part(coco / "instances.json", folder / "held-out.json", TRAINED, None)
    grounded = (
        sys.argv[3] if sys.argv[3:] else labelmill.ground_captions(coco / "captions.json", folder / "boxes").output
    )
    export(labelmill.open_dataset(grounded), "goldg", str(folder / "all.json"))
    content, last = json.loads(true.read_text()), json.loads(true.read_text())["images"][-1]["file_name"]
    kept = sum(image["file_name"] <= last for image in json.loads((folder / "all.json").read_text())["images"])
    pseudo = coco_part(folder / "all.json", folder / "pseudo.json", 0, kept)
    names = {category["id"]: category["name"] for category in content["categories"]}
    common = [name for name, _ in Counter(names[one["category_id"]] for one in content["annotations"]).most_common(10)]
    for source in (pseudo, true):
        settings = {"train": {"epochs": EPOCHS, "validations": 1}, "data": {"val": held_out}}
        run = labelmill.train_yolo_world(source, folder / source.stem, preset="cpu", **settings).output
        figures = evaluate_run(open_model(run), str(held_out), [], {})
        each = {name: round(figures[f"AP50 of {name}"], 3) for name in common}
        means = {count: round(fmean(list(each.values())[:count]), 3) for count in (1, 5, 10)}
        print(f"{source.stem}: AP50 {figures['AP50']:.3f} on all classes; on the commonest {means}; {each}")
