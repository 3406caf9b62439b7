import io
import math
import os
import re

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import box_iou, complete_box_iou

from labelmill.errors import LabelmillError
from labelmill.models.shared.device import choose_placement
from labelmill.models.shared.saving import read_foreign
from labelmill.models.yolo_world import augment, blocks
from labelmill.models.yolo_world.augment import Scene
from labelmill.models.yolo_world.detector import Selection, detect
from labelmill.models.yolo_world.folding import Folded
from labelmill.models.yolo_world.importing import import_detector, import_text_tower
from labelmill.models.yolo_world.loss import Targets, assign, complete_iou, detection_losses
from labelmill.models.yolo_world.network import Outputs, YoloArchitecture, YoloWorld, grid_points
from labelmill.models.yolo_world.onnx import Graph, OnnxNetwork, to_onnx

PUBLISHED = {"S": (13_383_480, 12_759_864), "M": (29_065_294, 28_376_142), "L": (47_553_954, 46_832_034)}


def detector(version="v2", **options):
    """With random statistics and biases, because the initial ones would hide a wrong folding."""
    torch.manual_seed(0)
    model = YoloWorld(YoloArchitecture("N", version, **options)).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_mean", "bias")):
            tensor += 0.2 * torch.randn_like(tensor)
        elif name.endswith("running_var"):
            tensor.uniform_(0.2, 0.5)
    return model


def inputs(texts=5, images=2):
    return torch.rand(images, 3, 96, 160), F.normalize(torch.randn(1, texts, 512), dim=2)


def random_boxes(*shape, side=64):
    return (torch.rand(*shape, 2, 2) * side).sort(-2).values.flatten(-2)


@pytest.mark.parametrize("size", PUBLISHED)
def test_parameter_counts_are_the_published_ones(size):
    with torch.device("meta"):
        models = [YoloWorld(YoloArchitecture(size, version)) for version in ("v1", "v2")]
    assert tuple(sum(one.numel() for one in model.parameters()) for model in models) == PUBLISHED[size]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_scores_follow_their_texts_and_ignore_repeats_and_other_images(version):
    model, (images, texts) = detector(version), inputs()
    whole, order = model(images, texts), [3, 0, 4, 1, 2, 2]
    alone = model(images[1:], texts[:, order])
    torch.testing.assert_close(alone.logits[0], whole.logits[1][:, order])
    torch.testing.assert_close(alone.sides[0], whole.sides[1])


@pytest.mark.parametrize("options", [{"version": "v1"}, {"masks": True}, {"fusion": False}])
def test_folding_changes_nothing(options):
    model, (images, texts) = detector(**options), inputs()
    plain, folded = model(images, texts), Folded(model, texts[0], scored=4)(images)
    torch.testing.assert_close(folded, plain._replace(logits=plain.logits[..., :4]), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "any_shape"), [("v1", False), ("v2", True)])
def test_onnx_runtime_agrees(version, any_shape):
    model, (images, texts) = detector(version, masks=not any_shape), inputs(images=3)
    images = images if any_shape else images[..., :96]
    exported = to_onnx(Graph(Folded(model, texts[0]), decoded=False), 96, any_shape)
    torch.testing.assert_close(OnnxNetwork(exported)(images), model(images, texts), atol=1e-4, rtol=0)
    assert os.path.dirname(torch.__file__).encode() not in exported


def test_ninths_are_adaptive_pooling():
    maps = torch.randn(2, 4, 20, 7)
    torch.testing.assert_close(blocks._ninths(maps), F.adaptive_max_pool2d(maps, 3).flatten(2).mT)


def test_complete_iou_is_torchvisions():
    first, second = random_boxes(50), random_boxes(50)
    torch.testing.assert_close(complete_iou(first, second), complete_box_iou(first, second).diag(), atol=1e-4, rtol=0)


def test_the_assigner_equals_its_description_in_loops():
    torch.manual_seed(1)
    centres, _ = grid_points(64, 64, "cpu")
    boxes = torch.cat([centres - 20 * torch.rand(84, 2), centres + 20 * torch.rand(84, 2)], 1)
    logits, texts = torch.randn(84, 3), [0, 2, 2]
    truths = torch.tensor([[5.0, 5, 40, 50], [15, 10, 60, 45], [0, 0, 0, 0]])
    overlap = complete_box_iou(truths[:2], boxes).clamp(min=0)
    alignment, claims = logits[:, texts[:2]].T.sigmoid() ** 0.5 * overlap**6, {}
    for box, (left, top, right, bottom) in enumerate(truths[:2]):
        inside = [point for point, (x, y) in enumerate(centres) if left < x < right and top < y < bottom]
        for point in sorted(inside, key=lambda point: -alignment[box, point])[:10]:
            claims.setdefault(point, []).append(box)
    owners = {point: max(some, key=lambda box: overlap[box, point]) for point, some in sorted(claims.items())}
    own = {box: [point for point in owners if owners[point] == box] for box in (0, 1)}
    soft = [alignment[b, p] * overlap[b, own[b]].max() / alignment[b, own[b]].max() for p, b in owners.items()]

    found = assign(logits[None], boxes[None], centres, Targets(truths[None], torch.tensor([texts]), torch.ones(1)))
    assert dict(zip(found.point.tolist(), found.box.tolist())) == owners and any(len(c) > 1 for c in claims.values())
    torch.testing.assert_close(found.quality, torch.stack(soft), atol=1e-4, rtol=0)


def test_lambda_zero_trains_the_embeddings_but_not_the_boxes():
    model, texts = detector().requires_grad_(), inputs()[1]
    targets = Targets(torch.tensor([[[8.0, 8, 56, 56]]]), torch.tensor([[1]]), torch.zeros(1))
    sum(detection_losses(model(torch.rand(1, 3, 64, 64), texts), targets, 64).values()).backward()
    assert not any(one.grad.any() for one in model.boxes.parameters())
    assert all(one.grad.any() for one in model.embeddings.parameters())


def test_an_object_with_two_names_is_a_positive_of_both():
    boxes = torch.tensor([[[8.0, 8, 56, 56], [8, 8, 57, 56], [8, 8, 30, 56], [0, 0, 0, 0]]])
    outputs = detector()(torch.rand(1, 3, 64, 64), inputs()[1])
    logits = torch.full_like(outputs.logits, -10, requires_grad=True)
    targets = Targets(boxes, torch.tensor([[1, 2, 3, 0]]), torch.ones(1))
    detection_losses(outputs._replace(logits=logits), targets, 64)["contrastive"].backward()
    blank, man, skier, part = (logits.grad[0] < 0).T[:4]
    assert man.any() and torch.equal(man, skier) and not (man & part).any() and not blank.any()


def test_an_image_without_boxes_costs_only_its_false_scores():
    outputs = detector(masks=True)(torch.rand(1, 3, 64, 64), inputs()[1])
    nothing = Targets(torch.zeros(1, 1, 4), torch.zeros(1, 1).long(), torch.ones(1), torch.zeros(1, 1, 16, 16).bool())
    losses = detection_losses(outputs, nothing, 64)
    expected = 0.5 * F.binary_cross_entropy_with_logits(outputs.logits, 0 * outputs.logits, reduction="sum")
    assert losses == {"contrastive": pytest.approx(expected.item(), rel=1e-3), "iou": 0, "dfl": 0, "mask": 0}


@pytest.mark.parametrize("seed", range(20))
def test_after_augmentation_each_box_and_mask_still_lies_on_its_own_text(seed):
    random, scenes = np.random.default_rng(seed), []
    for text in range(1, 5 if seed % 4 else 2):
        pixels = np.zeros((96, 128, 3) if text % 2 else (128, 64, 3), np.uint8)
        pixels[16:80, 8:48] = 50 * text
        scenes.append(
            Scene(
                pixels, np.array([[8.0, 16, 48, 80]]), np.array([text]), (pixels[None, ::4, ::4, 0] > 0) * np.uint8(255)
            )
        )
    scene = augment.compose(scenes, 128, 0.5, random)
    scene = augment.mirror(scene) if seed % 2 else scene
    scene, vocabulary = augment.online_vocabulary(scene, [np.arange(1, 7)], 8, 0, random)
    assert sorted(vocabulary) == [0, 0, 1, 2, 3, 4, 5, 6]
    for box, place, mask in zip(scene.boxes, scene.texts, scene.masks):
        painted = np.pad(scene.pixels[..., 0] == 50 * vocabulary[place], 1)
        rows, columns = (np.flatnonzero(painted.sum(axis) >= painted.sum(axis).max() / 2) - 1 for axis in (1, 0))
        assert box == pytest.approx([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], abs=1.5)
        assert painted[3:-1:4, 3:-1:4][mask > 250].all()


def test_boxes_come_back_as_shares_of_the_unpadded_picture():
    def network(pixels):
        """The cell at x 16 to 24, y 24 to 32 finds text 1, two strides out on every side; and so does its neighbour."""
        assert pixels.shape == (1, 3, 64, 64) and pixels[0, 0, 11, 0] == 114 / 255 and pixels[0, 0, 12, 0] == 0
        logits, sides = torch.full((1, 84, 2), -9.0), 99 * F.one_hot(torch.full((1, 84, 4), 2), 16).float()
        logits[0, 3 * 8 + 2, 1], logits[0, 3 * 8 + 3, 1] = 2, 1
        return Outputs(logits, sides)

    (found,) = detect(network, torch.empty(0), [np.zeros((40, 64, 3), np.uint8)], Selection(0.1, 0.5))
    assert (found.texts.tolist(), found.scores.item()) == ([1], pytest.approx(1 / (1 + math.exp(-2))))
    assert box_iou(found.boxes, torch.tensor([[4 / 64, 0, 36 / 64, 32 / 40]])).item() == pytest.approx(1)


def official_name(name):
    for ours, theirs in [
        (r"backbone\.pyramid\.split", "backbone.image_model.stage4.2.conv1"),
        (r"backbone\.pyramid\.merge", "backbone.image_model.stage4.2.conv2"),
        (r"backbone\.stages\.(\d)", lambda stage: f"backbone.image_model.stage{int(stage[1]) + 1}"),
        (r"backbone\.stem", "backbone.image_model.stem"),
        (r"neck\.layers\.(\d)", lambda n: f"neck.{('top_down', 'bottom_up')[int(n[1]) // 2]}_layers.{int(n[1]) % 2}"),
        (r"neck\.down", "neck.downsample_layers"),
        (r"neck\.pooling\.projections\.(\d)", r"neck.text_enhancer.projections.\1.conv"),
        (r"neck\.pooling", "neck.text_enhancer"),
        (r"blocks\.(\d)\.(\d)", lambda block: f"blocks.{block[1]}.conv{int(block[2]) + 1}"),
        (r"\.split", ".main_conv"),
        (r"\.merge", ".final_conv"),
        (r"gate\.guide", "attn_block.guide_fc"),
        (r"gate\.project", "attn_block.project_conv"),
        (r"\.gate", ".attn_block"),
        (r"^contrasts\.(\d)\.embed", r"embeddings.\1.2"),
        (r"^masks\.prototypes\.(\d)", lambda layer: f"bbox_head.head_module.proto_pred.conv{max(1, int(layer[1]))}"),
        (r"^masks\.coefficients", "bbox_head.head_module.seg_preds"),
        (r"^boxes", "bbox_head.head_module.reg_preds"),
        (r"^embeddings", "bbox_head.head_module.cls_preds"),
        (r"^contrasts", "bbox_head.head_module.cls_contrasts"),
    ]:
        name = re.sub(ours, theirs, name)
    return name


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return io.FileIO, (self.path, "w")


@pytest.mark.parametrize("options", [{"version": "v1"}, {"masks": True}])
def test_an_official_checkpoint_is_imported_whole_and_its_code_is_not_run(options, tmp_path):
    model, file = detector(**options), io.BytesIO()
    weights = {official_name(name): tensor for name, tensor in model.state_dict().items()}
    torch.save({"state_dict": weights, "meta": Trap(str(tmp_path / "ran")), "log": np.arange(3)}, file)
    imported = import_detector(read_foreign(file.getvalue()))
    assert imported.architecture == model.architecture and not (tmp_path / "ran").exists()
    torch.testing.assert_close(imported.state_dict(), model.state_dict())
    with pytest.raises(LabelmillError, match="has no place for 1 weights, such as extra"):
        import_detector(weights | {"extra": torch.ones(1)})
    del weights["neck.downsample_layers.1.bn.bias"]
    with pytest.raises(LabelmillError, match=r"lacks 1 weights, such as neck\.down\.1"):
        import_detector(weights)


def test_a_whole_pickled_model_gives_its_weights():
    model, file = torch.nn.Sequential(blocks.Conv(3, 4)).half(), io.BytesIO()
    torch.save({"model": model, "ema": None}, file)
    torch.testing.assert_close(read_foreign(file.getvalue()), dict(model.state_dict()))
    with pytest.raises(LabelmillError, match="damaged"):
        read_foreign(file.getvalue()[:-99])


def test_an_imported_text_tower_gives_what_transformers_does(tiny_clip):
    import transformers

    from labelmill.models.shared.weights import fetch_weights
    from labelmill.models.yolo_world.texts import TextEncoder

    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
    theirs = transformers.CLIPTextModelWithProjection(transformers.CLIPTextConfig(projection_dim=64, **sizes)).eval()
    tower = import_text_tower({f"backbone.text_model.model.{name}": one for name, one in theirs.state_dict().items()})
    encoder, texts = (
        TextEncoder(fetch_weights(tiny_clip), tower, choose_placement("float32", torch.device("cpu"))),
        ["", "a red umbrella"],
    )
    expected = F.normalize(theirs(encoder.scorer.tokenize(texts)).text_embeds)
    torch.testing.assert_close(encoder(texts), expected, atol=1e-5, rtol=0)
