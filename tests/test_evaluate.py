import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from labelmill.cli import main
from labelmill.errors import LabelmillError
from labelmill.storage.dataset.records import ANNOTATION_SCHEMA
from labelmill.tasks.metrics.figures import EvaluationRequest, average_precision
from labelmill.tasks.metrics.names import read_instances, words_of


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(rows, classes, truth, *options):
        pq.write_table(pa.Table.from_pylist(rows, ANNOTATION_SCHEMA), tmp_path / "a.parquet")
        index = {
            "labelmill_format": 1,
            "classes": classes,
            "annotations": [{"url": "a.parquet", "nsamples": len(rows)}],
        }
        (tmp_path / "index.json").write_text(json.dumps(index | {"lineage": {"flow": "relabel-imagenet"}}))
        (tmp_path / "truth.json").write_text(json.dumps(truth), "utf-8-sig")
        failed = main(["evaluate", str(tmp_path), "--truth", str(tmp_path / "truth.json"), "--json", *options])
        output = capsys.readouterr()
        return output.err if failed else json.loads(output.out)

    return run


def labelled(name, original, **added):
    labels = [{"name": label, "score": score, "source": "region"} for label, score in added.items()]
    return {"id": name, "labels": [{"name": original, "score": 1.0, "source": "original"}, *labels]}


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth, scores = random.random(60) < 0.3, (random.integers(-4, 6, 60) / 5).clip(0)
    listed = [(score, hit) for score, hit in zip(scores, truth) if score]
    assert average_precision(listed, truth.sum(), 60) == pytest.approx(average_precision_score(truth, scores))


def test_against_real(evaluate):
    cases = [({"c1": 0.9}, [0, 1]), ({"c1": 0.6}, [0]), ({"c1": 0.4}, [0, 1]), ({"c2": 0.7}, [0, 1]), ({"c1": 0.9}, [])]
    rows = [labelled(f"n0/ILSVRC2012_val_{n:08d}.JPEG", "c0", **added) for n, (added, _) in enumerate(cases, 1)]
    figures = evaluate(
        [*rows, labelled("other.jpg", "c0")], [f"c{n}" for n in range(1000)], [truth for _, truth in cases]
    )
    assert (figures["added"], figures["precision"], figures["recall"], figures["not_in_truth"]) == (3, 1 / 3, 1 / 3, 1)
    assert list(figures["agreement"].values()) == [0.2] * 5
    assert figures["mAP"] == pytest.approx((1 + average_precision_score([1, 0, 1, 1], [0.9, 0.6, 0.4, 0])) / 2)


def test_against_coco_a_small_object_is_right_but_not_missed(evaluate):
    boxes = [("a", 7, 50), ("a", 9, 5), ("b", 7, 50), ("b", 9, 50), ("b", 1, 50)]
    truth = {
        "images": [{"id": name, "file_name": f"{name}.jpg", "width": 100, "height": 100} for name in "ab"],
        "categories": [{"id": 1, "name": "person"}, {"id": 7, "name": "dog"}, {"id": 9, "name": "hot dog"}],
        "annotations": [
            {"image_id": name, "category_id": kind, "bbox": [0, 0, side, side]} for name, kind, side in boxes
        ],
    }
    rows = [labelled("images/a.jpg", "dog", hot_dog=0.8, person=0.9), labelled("images/b.jpg", "dog")]
    classes = ["dog", "hot_dog", "person"]
    figures = evaluate(rows, classes, truth, "--ignore", "person")
    assert (figures["added"], figures["precision"], figures["missing"], figures["recall"]) == (1, 1, 1, 0)
    assert "knows none of the images" in evaluate([labelled("c.jpg", "dog")], classes, truth)
    assert "not in COCO's format" in evaluate(rows, classes, {"annotations": []})
    assert "3 other classes" in evaluate(rows, classes, [[1], [2]])


def instances(**annotation):
    box = {"image_id": 1, "category_id": 7, "bbox": [0, 0, 50, 50]}
    images = [{"id": 1, "file_name": "./a.jpg", "width": 100, "height": 100}]
    return {"images": images, "categories": [{"id": 7, "name": "person"}], "annotations": [box | annotation]}


def test_a_truth_from_pandas_scores_as_a_clean_one_and_a_broken_one_is_refused(evaluate):
    def scored(truth):
        return evaluate([labelled("a.jpg", "dog", person=0.9)], ["dog", "person"], truth)

    assert scored(instances(image_id=1.0, category_id=7.0)) == scored(instances())
    assert scored(instances())["precision"] == 1
    assert "category_id 8, which is not among the categories" in scored(instances(category_id=8))
    assert "no annotation's image_id, such as 'a.jpg'" in scored(instances(image_id="a.jpg"))
    assert "no annotations" in scored(instances() | {"annotations": []})


def test_an_alias_names_a_class_of_the_truth_in_any_case_or_is_refused(tmp_path):
    def class_of_man(alias):
        (tmp_path / "aliases.json").write_text(json.dumps({"Man": alias}))
        _, class_of = read_instances(EvaluationRequest(f"{tmp_path}/truth.json", aliases=f"{tmp_path}/aliases.json"))
        return class_of(words_of("a tall man"))

    (tmp_path / "truth.json").write_text(json.dumps(instances()))
    assert class_of_man("Person") == class_of_man("person ") == "person"
    with pytest.raises(LabelmillError, match=r"maps 'Man' to 'persn', which is not a class.*Did you mean 'person'"):
        class_of_man("persn")
