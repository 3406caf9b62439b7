"""Whether relabel-imagenet's scores mean what they say, and how often a mask lies on its label's object.

python -m benchmarks.scores DATASET INSTANCES_JSON    # a dataset of COCO images; "person" is left out
"""

import sys
from collections import defaultdict

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO

import labelmill


def main(dataset, truth):
    coco = COCO(truth)
    ids = {image["file_name"]: image["id"] for image in coco.imgs.values()}
    right, inside, covered = defaultdict(list), [], []
    for row in labelmill.open_dataset(dataset).annotations():
        boxes = defaultdict(lambda row=row: np.zeros((row["height"], row["width"]), bool))
        for annotation in coco.imgToAnns[ids[row["id"].rpartition("/")[2]]]:
            x, y, width, height = map(round, annotation["bbox"])
            boxes[coco.cats[annotation["category_id"]]["name"]][y : y + height + 1, x : x + width + 1] = True
        for label in row["labels"]:
            if label["source"] == "region" and label["name"] != "person":
                right[min(4, int((label["score"] - 0.1) / 0.2))].append(label["name"] in boxes)
                if label["score"] >= 0.5 and label["name"] in boxes:
                    mask = rle.decode(next(one["mask"] for one in row["regions"] if one["name"] == label["name"])) > 0
                    inside.append(boxes[label["name"]][mask].mean() >= 0.5)
                    covered.append(mask[boxes[label["name"]]].mean() >= 0.25)
    for band, hits in sorted(right.items()):
        print(f"scores from {0.1 + 0.2 * band:.1f}: {len(hits)} labels, {np.mean(hits):.0%} right")
    print(
        f"Of the right labels at 0.5 or more, the mask lies mostly inside the class's boxes for {np.mean(inside):.0%},"
    )
    print(f"and covers a quarter or more of those boxes for {np.mean(covered):.0%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
