"""The numerical parts of class lists, against independent implementations."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_iou

from labelmill.models.ground.grounder import Proposals
from labelmill.models.objects.choosing import Sightings, teaching_order
from labelmill.models.objects.encoder import Encoding
from labelmill.models.objects.head import NEVER
from labelmill.models.objects.population import unit
from labelmill.models.objects.regions import RegionFeatures
from labelmill.models.objects.selection import KEPT, OTHER_CLASS, SAME_CLASS, suppress
from labelmill.models.objects.shortlist import shortlist
from labelmill.models.objects.teaching import Lesson, teach
from labelmill.models.shared.logistic import fit_weights
from labelmill.models.shared.pooling import box_weights
from labelmill.tasks.metrics.intervals import ratio_interval


def random_boxes(count, seed):
    random = np.random.default_rng(seed)
    starts = random.uniform(0, 0.5, (count, 2))
    return np.hstack([starts, starts + random.uniform(0.02, 0.5, (count, 2))])


def test_features_from_the_summed_area_table_are_those_of_plain_pooling():
    torch.manual_seed(0)
    patches, corners = torch.randn(16, 16, 8) + 2, torch.tensor([*random_boxes(20, 0).tolist(), [0, 0, 1, 1]])
    expected = F.normalize(box_weights(corners, 16) @ F.normalize(patches.flatten(0, 1)))
    torch.testing.assert_close(RegionFeatures(patches).inside(corners), expected, atol=1e-4, rtol=0)


def test_weights_are_scikit_learns():
    random = np.random.default_rng(0)
    features, counts = random.normal(size=(300, 4)), random.uniform(0.5, 2, 300)
    right = features @ [2, -1, 0, 0.5] + random.logistic(size=300) > 0
    expected = LogisticRegression(alpha=4, fit_intercept=False, tol=1e-8).fit(features, right, counts).coef_[0]
    assert fit_weights(features, right, np.full(4, 0.5), 0, counts) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_suppression_within_a_class_is_torchvisions(seed):
    corners, classes = random_boxes(60, seed), np.zeros(60, int)
    expected = batched_nms(torch.tensor(corners), -torch.arange(60.0).double(), torch.tensor(classes), 0.3)
    assert np.flatnonzero(suppress(corners, classes, 0.3) == KEPT).tolist() == expected.tolist()


def test_an_object_has_one_class_but_a_rider_is_not_his_horse():
    corners = np.array([[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 6], [0, 0, 10, 6]], float)
    assert suppress(corners, np.array([0, 1, 0, 1]), 0.5).tolist() == [KEPT, OTHER_CLASS, SAME_CLASS, KEPT]


def test_a_crowded_image_keeps_all_its_objects():
    places = torch.cartesian_prod(torch.arange(15.0), torch.arange(15.0)) / 15
    corners, logits = torch.cat([places, places + 0.05], 1), torch.linspace(0, -2, 225)[:, None]
    torch.testing.assert_close(shortlist(corners, logits, logits, 0.6).corners, corners)


@pytest.mark.parametrize("kinds", [["full"], ["full", "no objects", "no proposals"], ["no proposals"] * 2])
def test_a_head_is_fitted_whatever_its_examples_lack(kinds):
    torch.manual_seed(0)

    def lesson(kind):
        corners = torch.tensor(random_boxes(0 if kind == "no proposals" else 30, 0)).float()
        encoding = Encoding(
            Proposals(corners, torch.randn(len(corners), 2), corners[:, :0]), torch.randn(8, 8, 4), None
        )
        objects = random_boxes(30, 0)[: 0 if kind == "no objects" else 1]
        return Lesson.of(encoding, objects, np.ones(len(objects), int), np.zeros(len(objects), bool), np.ones(2, bool))

    lessons = list(map(lesson, kinds))
    taught, (proposals, patches, _) = teach(lessons), lessons[0].encoding
    assert all(tensor.isfinite().all() for tensor in taught.head.tensors().values())
    assert [head is not None for head in taught.held_out()] == [len(kinds) > 1] * len(kinds)
    if "full" in kinds:
        corners, logits = taught.head(proposals, RegionFeatures(patches))
        assert box_iou(corners, lessons[0].corners)[logits[:, 1].argmax()] > 0.5 and (logits[:, 0] == NEVER).all()


@pytest.mark.parametrize("images", [10, 30])
def test_intervals_hold_the_truth_when_images_differ(images):
    random, held = np.random.default_rng(0), 0
    for _ in range(500):
        totals = random.geometric(0.2, images)
        low, _, high = ratio_interval(random.binomial(totals, random.beta(3, 1, images)), totals)
        held += low <= 0.75 <= high
    assert 0.86 <= held / 500 <= 0.98


def test_a_few_perfect_images_prove_little():
    assert ratio_interval(np.ones(5), np.ones(5))[0] < 0.5
    assert ratio_interval(np.ones(1), np.ones(1)) == [0, 1, 1] and ratio_interval(np.zeros(3), np.zeros(3)) is None


def test_the_first_images_show_every_class_and_later_ones_are_half_random():
    """Images 0 to 49 have a sure object of a common class, the next three a faint one of a rare class each."""
    classes = np.array([0] * 50 + [1, 2, 3])
    looks = unit(np.eye(64)[classes] + 0.05 * np.random.default_rng(0).standard_normal((53, 64)))
    seen = Sightings(np.arange(53), classes, np.where(classes, 0.2, 0.9), looks)
    order, chosen = zip(*teaching_order(seen, 60))
    assert sorted(order) == [*range(60)] and {50, 51, 52} < set(order[:5]) and chosen[8:14] == (1, 1, 0, 1, 0, 1)
    assert [number for number, _ in teaching_order(seen, 60, order[:4])] == [*order[4:]]
