"""The page's COCO file, through its server."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from pycocotools.coco import COCO

from labelmill.errors import LabelmillError
from labelmill.storage.sources.examples import from_coco
from tests.helpers import make_source


def box(name, left=1):
    return {"name": name, "box": [left, 2, left + 8, 12]}


def put(url, place, boxes=(), removed=(), done=True):
    change = {"boxes": [*boxes], "added": [*boxes], "removed": [*removed], "done": done}
    return httpx.put(f"{url}images/{place}", json=change, timeout=30)


def shown(url, place):
    return [one["name"] for one in httpx.get(f"{url}images/{place}").json()["boxes"]]


def categories(path):
    return [one["name"] for one in COCO(path).cats.values()]


def test_only_finished_images_count_and_the_others_are_not_lost(toy, serve, tmp_path):
    url = serve(tmp_path / "out")
    put(url, 0, [box("leg")]), put(url, 1, [box("wing")], done=None), put(url, 2), put(url, 3, [box("")])
    saved = COCO(tmp_path / "boxes.json")
    assert len(saved.imgs) == 2 and [one["bbox"] for one in saved.anns.values()] == [[1, 2, 8, 10]]
    again = serve(tmp_path / "out")
    start = httpx.get(f"{again}about").json()["start"]
    assert [shown(again, start), shown(again, start + 1)] == [["wing"], [""]]


def test_two_servers_on_one_file_keep_each_others_boxes(toy, serve, tmp_path):
    urls = [serve(tmp_path / "out") for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda number: put(urls[number % 2], number % 3, [box("leg", number)]).raise_for_status(), range(18)
            )
        )
    assert sorted(one["bbox"][0] for one in COCO(tmp_path / "boxes.json").anns.values()) == list(range(18))


def test_boxes_stay_with_their_picture_when_another_has_its_name(toy, serve, tmp_path):
    for folder, start in (("first", 0), ("images", 1)):
        make_source(tmp_path / folder, 1, start, ["."])
        next((tmp_path / folder).iterdir()).rename(tmp_path / folder / "a.jpg")
    put(serve(tmp_path / "out", tmp_path / "first"), 0, [box("leg")])
    other = serve(tmp_path / "out", tmp_path / "images")
    assert shown(other, 0) == []
    put(other, 0, [box("wing")])
    moved = shutil.copytree(tmp_path / "first", tmp_path / "moved")
    assert shown(serve(tmp_path / "out", moved), 0) == ["leg"]

    def read():
        return [
            (one["problem"] or one["url"], one["regions"][0]["name"])
            for one in from_coco(str(tmp_path / "boxes.json"), None).examples
        ]

    assert read() == [(str(tmp_path / "first/a.jpg"), "leg"), (str(tmp_path / "images/a.jpg"), "wing")]
    shutil.rmtree(tmp_path / "first")
    assert "the picture that was labelled is no longer at" in read()[0][0]


def test_a_class_has_one_spelling_and_a_mistyped_one_leaves_no_trace(toy, serve, tmp_path):
    url = serve(tmp_path / "out")
    put(url, 0, [box("dgo"), box("Ant", 9)])
    put(url, 0, [box("dog")], removed=[box("dgo")])
    put(url, 1, [box(" Dog")])
    assert sorted(categories(tmp_path / "boxes.json")) == ["ant", "dog"]
    assert put(url, 1, [box("dog", 500)]).status_code == 422 and shown(url, 1) == ["dog"]


def test_its_file_may_be_reformatted_and_keeps_what_other_tools_add(toy, serve, tmp_path):
    put(serve(tmp_path / "out"), 0, [box("leg")])
    content = json.loads((path := tmp_path / "boxes.json").read_text())
    content["annotations"][0]["segmentation"] = [[1, 2, 9, 2, 9, 12]]
    path.write_text(json.dumps(content, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    put(url := serve(tmp_path / "out"), 1, [box("wing")])
    assert shown(url, 0) == ["leg"] and COCO(path).anns[1]["segmentation"] == [[1, 2, 9, 2, 9, 12]]


def test_a_file_of_0_3_0_goes_on(toy, serve, tmp_path):
    (path := tmp_path / "boxes.json").write_text(
        '{"info": {"drawn_with": "labelmill"}, "images": [{"id": 1, "file_name": "ant/00003.jpg", "width": 32, '
        '"height": 24}], "annotations": [{"id": 1, "image_id": 1, "category_id": 2, "bbox": [1.5, 2, 8, 10], '
        '"area": 80, "iscrowd": 0}], "categories": [{"id": 1, "name": "ant"}, {"id": 2, "name": "leg"}]}'
    )
    url = serve(tmp_path / "out", tmp_path / "source")
    assert shown(url, 0) == ["leg"]
    put(url, 0, [box("wing", 9)], done=None)
    assert [image["file_name"] for image in COCO(path).imgs.values()] == ["ant/00003.jpg"] and categories(path) == [
        "leg",
        "wing",
    ]


def test_a_wrong_place_is_refused_at_the_start(toy, serve, tmp_path):
    (theirs := tmp_path / "theirs.json").write_text('{"images": [], "annotations": []}')
    for arguments, message in (
        ((tmp_path / "out", tmp_path / "nowhere"), "nowhere does not exist"),
        ((tmp_path / "nowhere",), "is not a labelmill dataset"),
        ((tmp_path / "out", None, theirs), "did not write it"),
        ((tmp_path / "out", None, theirs / "boxes.json"), "Cannot write"),
    ):
        with pytest.raises(LabelmillError, match=message):
            serve(*arguments)
