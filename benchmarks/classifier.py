"""Do relabelled images train a better classifier, and are wrong original labels found?

python -m benchmarks.classifier compare COCO FOLDER
python -m benchmarks.classifier suspects COCO FOLDER [FOLDER_WITH_CLEANLAB]
"""

import csv
import random
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

import labelmill
from labelmill.storage.cache import read_rows
from labelmill.storage.sources.coco import parse_coco, read_json
from labelmill.tasks.relabel.rows import features

COCO, FOLDER = (Path(argument).absolute() for argument in sys.argv[2:4])
ROWS = [(row["path"], row["label"]) for row in csv.DictReader((COCO / "single_label.csv").read_text().splitlines())]
random.Random(0).shuffle(ROWS)


def relabel(name, rows):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / f"{name}.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return labelmill.open_dataset(
        labelmill.relabel_imagenet(FOLDER / f"{name}.csv", FOLDER / name, read={"images": COCO}).output
    )


def compare():
    split, truth = len(ROWS) * 7 // 10, parse_coco("", read_json(str(COCO / "instances.json")))
    present = {
        f"images/{image.file_name}": {truth.category(one) for one in image.annotations} for image in truth.images
    }
    dataset = relabel("train", ROWS[:split])
    names = [name for name in dataset.classes if name != "person"]
    truths = np.array([[name in present[path] for name in names] for path, _ in ROWS[split:]])
    for seed in range(3):
        for targets in ("soft", "original"):
            run = labelmill.train_classifier(
                dataset.folder, FOLDER / f"{targets}-{seed}", train={"targets": targets}, run={"seed": seed}
            )
            predict, scores = (
                labelmill.load_predictor(run.output, names, decide={"threshold": 0}),
                np.zeros(truths.shape),
            )
            for row, (path, _) in zip(scores, ROWS[split:]):
                for label in predict(Image.open(COCO / path))["labels"]:
                    row[label["index"]] = label["score"]
            mean = average_precision_score(truths[:, truths.any(0)], scores[:, truths.any(0)])
            top = truths[range(len(truths)), scores.argmax(1)]
            where_any = top[truths.any(1)].mean()
            present_share = f"top class present {top.mean():.1%}, or {where_any:.1%} where any is"
            print(f"{targets}, seed {seed}: mAP {mean:.3f}; {present_share}; {run.seconds:.0f} s", flush=True)


def suspects():
    draw, classes, count = random.Random(1), sorted({label for _, label in ROWS}), len(ROWS) // 10
    noisy = [(path, draw.choice([one for one in classes if one != label])) for path, label in ROWS[:count]] + ROWS[
        count:
    ]
    dataset, wrong = relabel("noisy", noisy), np.arange(len(ROWS)) < count
    suspicion = {row["id"]: row["suspicion"] for row in dataset.annotations(["id", "suspicion"])}
    print(f"Ours: AP {average_precision_score(wrong, [suspicion[path] for path, _ in noisy]):.3f}")
    sys.path += sys.argv[4:]
    from cleanlab.rank import get_label_quality_scores

    rows = read_rows([str(path) for path in Path(dataset.folder, "cache/regions").iterdir()])
    whole, labels = (
        np.stack([features(rows[path])[0, 0].float() for path, _ in noisy]),
        [classes.index(one) for _, one in noisy],
    )
    whole = (whole - whole.mean(0)) / whole.std()
    for strength in (0.01, 0.1, 1):
        held_out = cross_val_predict(
            LogisticRegression(C=strength, max_iter=500), whole, labels, cv=5, method="predict_proba"
        )
        quality = get_label_quality_scores(np.array(labels), held_out)
        print(f"cleanlab, C={strength}: AP {average_precision_score(wrong, -quality):.3f}")


if __name__ == "__main__":
    {"compare": compare, "suspects": suspects}[sys.argv[1]]()
