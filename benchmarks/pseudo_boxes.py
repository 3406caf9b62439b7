"""YOLO-World trained on true boxes, and on what ground-captions makes of the same images' captions.

python -m benchmarks.pseudo_boxes COCO FOLDER    # run again, it goes on where it stopped
"""

import json
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import labelmill
from benchmarks.measure import coco_part

TRAINED, EPOCHS = 1100, 12
GROUNDINGS = {
    "every-caption": {"phrases": {"every_caption": True}},
    "every-instance": {"phrases": {"every_caption": True}, "decide": {"relative": False}},
    "default": {},
}


def main(coco, folder):
    true = coco_part(coco / "instances.json", folder / "true.json", 0, TRAINED)
    held_out = coco_part(coco / "instances.json", folder / "held-out.json", TRAINED, None)
    captions = coco_part(coco / "captions.json", folder / "captions.json", 0, TRAINED)
    content = json.loads(true.read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    common = [name for name, _ in Counter(names[one["category_id"]] for one in content["annotations"]).most_common(10)]

    def learn(title, source):
        settings = {"train": {"epochs": EPOCHS, "validations": 1}, "data": {"val": held_out}}
        run = labelmill.train_yolo_world(source, folder / title, preset="cpu", **settings).output
        figures = labelmill.evaluate(run, held_out).figures
        each = {name: round(figures[f"AP50 of {name}"], 3) for name in common}
        means = {count: round(fmean(list(each.values())[:count]), 3) for count in (1, 5, 10)}
        print(f"{title}: AP50 {figures['AP50']:.3f} on all classes; on the commonest {means}; {each}", flush=True)

    shared = {"run": {"cache": folder / "cache"}}
    for title, settings in GROUNDINGS.items():
        boxes = labelmill.ground_captions(captions, folder / f"{title}-boxes", **shared, **settings)
        print(labelmill.evaluate(boxes.output, true, aliases=coco / "aliases.json").figures["per_image"])
        learn(title, boxes.output)
    learn("true", true)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
