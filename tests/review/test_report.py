"""What the report answers."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from labelmill.storage.dataset.records import UNDER_THRESHOLD, LabelledSample
from labelmill.storage.samples import Sample
from labelmill.tasks.relabel.report import SuspectGallery
from labelmill.tasks.report.advice import other_thresholds
from labelmill.tasks.report.crops import ClassCrops, draw_crops
from labelmill.tasks.report.tally import Tally
from tests.helpers import records


@pytest.fixture
def sample(tmp_path):
    """Noise, which is the picture that compresses worst."""
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 300, 3), np.uint8)).save(path := tmp_path / "a.jpg")

    def make(number, labels=(), dropped=(), **more):
        boxed = [{"box": [10, 20, 150, 140]} | one for one in labels]
        record = {"width": 300, "height": 200, "captions": [], "labels": boxed, "regions": boxed} | more
        return LabelledSample(
            Sample(str(number), str(path), path.stat().st_size), None, record, [{"box": None} | one for one in dropped]
        )

    return make


def test_a_class_shows_its_surest_and_its_most_doubtful_and_caption_words_stand_apart(sample):
    crops = ClassCrops(per_box=False)
    for number in np.random.default_rng(0).permutation(200):
        label = {"name": "dog", "score": number / 200, "source": "generated" if number % 10 else "caption"}
        crops.add(sample(number, [label], [{"name": "cat", "score": 0.1, "reason": "no region shows it"}]))
    (dog, cat), more = crops.rows()
    assert [(one.title, one.total) for one in dog.groups] == [("From the captions", 20), ("Generated", 180)]
    scores = [crop.score for crop in dog.groups[1].crops]
    assert scores == sorted(scores, reverse=True) and (len(scores), scores[0], scores[-1]) == (12, 0.995, 0.005)
    assert (cat.kept, cat.dropped, cat.groups[0].title, more) == (0, 200, "Dropped", 0)


@pytest.mark.parametrize("classes", [65, pytest.param(30_000, marks=pytest.mark.slow)])
def test_every_class_has_a_picture_within_a_fixed_size(sample, classes):
    crops = ClassCrops(per_box=True)
    for number in range(2):
        crops.add(sample(number, [{"name": f"phrase {kind}", "score": 0.5} for kind in range(classes)]))
    rows, more = crops.rows()
    draw_crops(rows)
    assert all(row.groups[0].crops[0].picture for row in rows) and bool(more) == (len(rows) < classes)
    assert sum(len(crop.picture) for row in rows for crop in row.groups[0].crops) < 6.2e6


def test_the_fifty_likeliest_suspects_are_shown_however_unlikely(sample):
    gallery = SuspectGallery()
    gallery.add([sample(number, suspicion=number / 1000, likelier_label=None) for number in range(80)])
    assert [card.id for card in gallery.values()["cards"]] == [str(number) for number in range(79, 29, -1)]


def test_the_advice_counts_what_other_thresholds_would_keep(sample):
    tally, scores = Tally(0, True, None), np.random.default_rng(0).random(300).round(4)
    found = [{"name": "dog", "score": score, "source": "region"} for score in scores]
    dropped = [one | {"reason": UNDER_THRESHOLD, "box": [0, 0, 9, 9]} for one in found if one["score"] < 0.5]
    tally.add([sample(0, [one for one in found if one["score"] >= 0.5], dropped)], [])
    stricter, looser = other_thresholds(tally, 0.5)
    assert looser.threshold < 0.5 < stricter.threshold
    assert [one.kept for one in (stricter, looser)] == [(scores >= one.threshold).sum() for one in (stricter, looser)]


@pytest.mark.slow
def test_a_user_picks_a_class_and_enlarges_a_picture(toy, page, tmp_path):
    page.goto(Path(toy().report).as_uri())
    advised, kept = re.search(r"wrong\?\s+decide.threshold=(\S+) keeps about (\d+)", page.inner_text("#head")).groups()
    assert int(kept) == sum(one["redness"] >= float(advised) for one in records(tmp_path / "out").values())
    assert page.locator("#classes img:visible").count() == 0
    page.locator("#classes summary", has_text="red").click()
    scores = [float(text) for text in page.locator("#classes details[open] figcaption").all_inner_texts()]
    assert len(scores) == 12 and scores == sorted(scores, reverse=True)
    (picture := page.locator("#classes img:visible").first).click()
    assert picture.bounding_box()["height"] == 1000
    page.mouse.click(5, 5)
    assert picture.bounding_box()["height"] < 200
