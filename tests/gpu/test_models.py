"""Each model on a GPU, against the CPU."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from benchmarks import random_models
from benchmarks.plain import iou
from labelmill.models.crf import refine
from labelmill.models.ground.box_embedding import Boxed, embed_boxes
from labelmill.models.ground.box_scorer import BoxScorer
from labelmill.models.ground.grounder import shortlist
from labelmill.models.ground.load import load_grounder
from labelmill.models.maskcut import maskcut
from labelmill.models.ram.network import Decoder, RamArchitecture
from labelmill.models.ram.quick import QuickDecoder
from labelmill.models.relabel import heads
from labelmill.models.relabel.cuts import CutRecipe, Pass
from labelmill.models.relabel.proposals import Proposer
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.device import Placement, check_gpu, describe_device
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights
from labelmill.models.train.learner import Learner, Optimisation
from labelmill.models.yolo_world.detector import Selection, detect
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.network import YoloArchitecture, YoloWorld
from tests.gpu.simulation import waits_of

pytestmark = pytest.mark.gpu
PHOTOS = random_models.photos(3)
PHRASES = [["cat"], ["cup", "spoon", "red saucer"], ["flag", "woman"]]
CLOSE = {"atol": 2e-3, "rtol": 2e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def squares(side):
    return [np.array(photo.resize((side, side))) for photo in PHOTOS]


def assert_no_wait_per_image(function, *batch):
    """Only the simulation counts the waits."""
    once, twice = (waits_of(lambda times=times: function(*(some * times for some in batch))) for times in (1, 2))
    assert once == twice


def test_cuts_and_the_crf(on_both):
    images = torch.from_numpy(np.stack(squares(160)))
    colours = F.avg_pool2d(images.permute(0, 3, 1, 2).float(), 8).permute(0, 2, 3, 1)

    def masks(device):
        cuts = maskcut((colours - colours.mean((1, 2), keepdim=True)).to(device), 0.5, 3)
        coarse = cuts.repeat_interleave(8, 2).repeat_interleave(8, 3)
        return cuts.cpu(), torch.stack(list(map(refine, images, coarse))).cpu()

    for expected, found in zip(*on_both(masks)):
        assert expected[:, 1].any() and iou(expected, found) >= 0.98


def test_proposals_of_two_passes(on_both, tmp_path):
    weights = fetch_weights(random_models.backbone(tmp_path, "registers"))
    cuts = [CutRecipe(Pass(weights, 112), "values", 0.3, 2, True), CutRecipe(Pass(weights, 84), "keys", 0.3, 2, False)]

    def proposals(device):
        backbone = Backbone(str(tmp_path), Placement(device, torch.float32))
        proposer = Proposer({weights: backbone}, cuts, Pass(weights, 84), 2)

        def propose(large, small, seeds):
            return proposer({112: large, 84: small}, seeds)

        found = propose(squares(112), squares(84), [1, 2, 3])
        assert_no_wait_per_image(propose, squares(112), squares(84), [1, 2, 3])
        return found

    for expected, found in zip(*on_both(proposals)):
        assert expected.coverages.any() and iou(expected.coverages > 127, found.coverages > 127) >= 0.95
        assert F.cosine_similarity(*(one.features.flatten().float() for one in (expected, found)), 0) > 0.99


@pytest.mark.parametrize("kind", ["owlv2", "grounding-dino"])
def test_grounding_and_nms(on_both, tmp_path, kind):
    random_models.grounder(tmp_path, kind)

    def boxes(device):
        grounder = load_grounder(str(tmp_path), kind, Placement(device, torch.float32))

        def ground(photos, phrases):
            found = grounder(list(map(grounder.resize, photos)), phrases, 0)
            return shortlist(found, [photo.size for photo in photos], 0.5, 3)

        found = ground(PHOTOS, PHRASES)
        if kind == "owlv2":  # transformers' Grounding DINO walks through each prompt
            assert_no_wait_per_image(ground, PHOTOS, PHRASES)
        return found

    expected, found = on_both(boxes)
    assert [len(own.phrases.unique()) for own in expected] == [1, 3, 2]
    torch.testing.assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize("crops", [True, False])
def test_scores_of_cropped_and_of_pooled_boxes(on_both, tmp_path, crops):
    pytest.importorskip("open_clip")
    weights, corners = fetch_weights(random_models.clip(tmp_path, siglip=True)), torch.rand(3, 2, 2).sort(1).values
    images = [
        Boxed(square, corners[: 1 + number].flatten(1).numpy(), np.array(photo) if crops else None)
        for number, (square, photo) in enumerate(zip(squares(160), PHOTOS))
    ]

    def similarities(device):
        scorer = Scorer(weights, Placement(device, torch.float32))
        texts = BoxScorer(scorer)
        found = texts.match_phrases(embed_boxes(scorer, images), PHRASES)
        assert_no_wait_per_image(lambda some, own: texts.match_phrases(embed_boxes(scorer, some), own), images, PHRASES)
        return [match.similarity for match in found]

    torch.testing.assert_close(*on_both(similarities), **CLOSE)


def test_detections(on_both):
    def detections(device):
        model, texts = YoloWorld(YoloArchitecture("N", "v1")), F.normalize(torch.randn(4, 512))
        for norm in (one for one in model.modules() if isinstance(one, torch.nn.BatchNorm2d)):
            norm.momentum = 1
        model(torch.from_numpy(np.stack(squares(96))).permute(0, 3, 1, 2) / 255, texts[None])  # sets its statistics
        folded, like = Folded(model.to(device), texts.to(device)), torch.empty(0, device=device)
        assert_no_wait_per_image(lambda some: detect(folded, like, some, Selection(1e-5, most=5)), squares(96))
        return [one[:3] for one in detect(folded, like, squares(96), Selection(1e-5, most=5))]

    expected, found = on_both(detections)
    assert all(len(scores) == 5 for _, scores, _ in expected)
    torch.testing.assert_close(found, expected, **CLOSE)


def test_tags_near_their_thresholds_are_exact(on_both):
    def logits(device):
        decoder = Decoder(RamArchitecture(None, width=64)).eval().to(device)
        queries, tokens = (torch.randn(shape).to(device) for shape in ((50, 512), (3, 9, 512)))
        with torch.no_grad():
            return QuickDecoder(decoder, queries, torch.bfloat16)(tokens, decoder(tokens, queries)).cpu()

    torch.testing.assert_close(*on_both(logits), atol=1e-4, rtol=0)


def losses_of_three_steps(kind, device):
    """With a checkpoint saved and restored before the last."""
    objective, batch = random_models.lesson(kind, tiny=True, images=4)
    plan = Optimisation(1e-3, 0.05, 100, 1, "linear", clip=10)
    learner = Learner(objective, plan, device, "bfloat16" if device.type == "cuda" else "float32")
    found = [learner.step(batch)["loss"].item() for _ in range(2)]
    learner.restore(tree_map_only(torch.Tensor, lambda one: one.cpu(), learner.state()))
    return [*found, learner.step(batch)["loss"].item()]


@pytest.mark.parametrize("kind", ["classifier", "yolo-world", "ram"])
def test_a_training_step_in_mixed_precision(on_both, kind):
    expected, found = on_both(lambda device: losses_of_three_steps(kind, device))
    assert found[0] == pytest.approx(expected[0], rel=0.1) and expected[2] < expected[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the simulation has no gradients")
@pytest.mark.parametrize("kind", ["classifier", "yolo-world", "ram"])
def test_training_lowers_the_loss(kind):
    first, _, last = losses_of_three_steps(kind, torch.device("cuda"))
    assert last < first


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the simulation has no driver")
def test_the_gpu_is_usable_and_named():
    check_gpu()
    assert torch.cuda.get_device_name() in describe_device()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the simulation has no gradients")
def test_the_labeler_learns():
    labels, model = np.arange(200) % 4, heads.Heads(5, 16, 32, 4).cuda()
    features = (torch.eye(16)[labels, None] + 0.1 * torch.randn(200, 2, 16)).half().numpy()
    examples = heads.FeatureRows(features, np.arange(200), labels, np.arange(200))
    heads.train(model, examples, 5)
    assert heads.calibrate(model, examples) > 0.95
