"""`evaluate` on boxes, against pycocotools and against cases that can be counted by eye."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import labelmill
from labelmill.storage.dataset.records import ANNOTATION_SCHEMA, UNDER_THRESHOLD

CLASSES = ["cat", "dog", "red blood cell"]


def evaluate(folder, boxes, objects, images, **options):
    """Boxes are (image, class, xywh, score), of which those under 0.3 were dropped. Objects end in `iscrowd`."""
    rows = [{"id": f"{n}.jpg", "width": 99, "height": 99, "regions": [], "dropped": []} for n in range(images)]
    for image, kind, (x, y, width, height), score in boxes:
        region = {"name": CLASSES[kind], "box": [x, y, x + width, y + height], "score": score}
        rows[image]["regions" if score >= 0.3 else "dropped"].append(region | {"reason": UNDER_THRESHOLD})
    pq.write_table(pa.Table.from_pylist(rows, ANNOTATION_SCHEMA), folder / "a.parquet")
    lineage = {"flow": "ground-captions", "settings": {"phrases": {"fixed": CLASSES, "file": None}}}
    index = {"labelmill_format": 1, "classes": CLASSES, "annotations": [{"url": "a.parquet", "nsamples": images}]}
    (folder / "index.json").write_text(json.dumps(index | {"lineage": lineage, "declined": []}))
    annotations = [
        {"id": n, "image_id": image, "category_id": kind, "bbox": box, "area": box[2] * box[3], "iscrowd": crowd}
        for n, (image, kind, box, crowd) in enumerate(objects, 1)
    ]
    truth = {"images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(images)], "annotations": annotations}
    truth |= {"categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)], "info": {}}
    (folder / "truth.json").write_text(json.dumps(truth))
    return labelmill.evaluate(folder, folder / "truth.json", **options)


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_pycocotools(tmp_path, seed):
    random = np.random.default_rng(seed)

    def draw(count):
        boxes = np.hstack([random.uniform(0, 15, (count, 2)), random.uniform(15, 30, (count, 2))]).tolist()
        return list(zip(random.integers(0, 8, count).tolist(), random.integers(0, 3, count).tolist(), boxes))

    objects = [(*one, int(random.random() < 0.1)) for one in draw(90)]
    boxes = [(*one, random.uniform(0.3, 1)) for one in draw(150)]
    figures = evaluate(tmp_path, boxes, objects, 8).figures

    truth = COCO(tmp_path / "truth.json")
    results = truth.loadRes([dict(zip(("image_id", "category_id", "bbox", "score"), one)) for one in boxes])
    oracle = COCOeval(truth, results, "bbox")
    oracle.params.iouThrs, oracle.params.areaRng = np.array([0.5]), [[0, 1e9]]
    oracle.evaluate()
    oracle.accumulate()
    for kind, name in enumerate(CLASSES):
        images = [one for one in oracle.evalImgs if one and one["category_id"] == kind]
        right = np.concatenate([one["dtMatches"][0][one["dtIgnore"][0] == 0] > 0 for one in images])
        expected = {"precision": right.mean(), "recall": oracle.eval["recall"][0, kind, 0, -1]}
        expected["ap50"] = oracle.eval["precision"][0, :, kind, 0, -1].mean()
        assert {key: figures["classes"][name][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert 0.1 < figures["ap50"] == pytest.approx(oracle.eval["precision"][..., -1].mean(), abs=1e-4)


def test_an_object_is_found_once_and_the_best_threshold_looks_under_the_runs(tmp_path):
    here, there = [0, 0, 10, 10], [50, 50, 10, 10]
    objects = [(0, 0, here, 0), (0, 0, there, 0), (1, 0, here, 0)]
    boxes = [(0, 0, here, 0.9), (0, 0, here, 0.8), (1, 1, here, 0.7), (0, 0, there, 0.2), (1, 2, there, 0.1)]
    figures, lines = evaluate(tmp_path, boxes, objects, 2)
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx([1 / 3] * 3, abs=1e-4)
    assert figures["confusions"] == [{"true": "cat", "label": "dog", "boxes": 1}]
    assert (figures["best"]["threshold"], figures["best"]["f1"]) == (0.2, pytest.approx(4 / 7, abs=1e-4))
    assert "Commonest confusions: cat as dog (1)" in lines
    assert evaluate(tmp_path, boxes, objects, 2, threshold=0.2).figures["f1"] == figures["best"]["f1"]
