"""Class lists and examples on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

from benchmarks import random_models
from labelmill.models.ground.owl import OwlProposer
from labelmill.models.objects.encoder import Encoder
from labelmill.models.objects.finder import Finder
from labelmill.models.objects.teaching import Lesson, teach
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import Placement
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights

pytestmark = pytest.mark.gpu
PHOTOS = random_models.photos(3)


@pytest.fixture
def models(tmp_path):
    pytest.importorskip("open_clip")
    torch.manual_seed(0)
    detector = random_models.grounder(tmp_path / "owl", "owlv2")
    backbone = random_models.backbone(tmp_path / "dino", "dinov2")
    weights = fetch_weights(random_models.clip(tmp_path / "siglip", siglip=True))

    def encode(device, tiles):
        placement = Placement(device, torch.float32)
        scorer = Scorer(weights, placement)
        finder = Finder(scorer, [["cat", "kitten"], ["cup"]])
        encoder = Encoder(OwlProposer(detector, placement), Backbone(backbone, placement), scorer, tiles)
        return finder, encoder(list(map(encoder.views, PHOTOS)), finder.prompts)

    return encode


@pytest.mark.parametrize("tiles", [1, 2])
def test_the_best_candidates_of_names(on_both, models, tiles):
    def candidates(device):
        finder, encodings = models(device, tiles)
        return [finder(encoding).take(np.arange(2)) for encoding in encodings]

    for expected, found in zip(*on_both(candidates)):
        assert (expected.classes == found.classes).all()
        np.testing.assert_allclose(found.corners, expected.corners, atol=5e-3)
        np.testing.assert_allclose(found.cues, expected.cues, atol=0.05, rtol=0.01)
        np.testing.assert_allclose(found.appearance, expected.appearance, atol=2)


def test_a_head_learns_its_examples(on_both, models):
    def surest(device):
        finder, encodings = models(device, 1)
        objects = [encoding.proposals.corners[5:6] for encoding in encodings]
        labels = (torch.tensor(values, device=device) for values in ([1], [False], [True, True]))
        lesson = Lesson(encodings[0], objects[0], *labels)
        head = teach([lesson._replace(encoding=one, corners=own) for one, own in zip(encodings, objects)]).head
        found = finder(encodings[0], head)
        return found.take(found.taught), objects[0][0].cpu().numpy()

    for found, true in on_both(surest):
        assert set(found.classes) == {1}
        np.testing.assert_allclose(found.corners[0], true, atol=0.1)
