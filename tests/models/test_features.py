"""Backbones, pooling, teachers and the scorer, each against its library's own answer."""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.nn import functional as F

from labelmill.errors import BadSample, LabelmillError
from labelmill.models.relabel.region_scorer import RegionScorer
from labelmill.models.relabel.teacher import DenseClassifier, pool_map, read_relabel_map
from labelmill.models.shared import pooling
from labelmill.models.shared.backbone import Backbone
from labelmill.models.shared.boxes import crop
from labelmill.models.shared.cpu_shortcuts import Int8Linear, attend
from labelmill.models.shared.device import Placement, choose_placement
from labelmill.models.shared.scorer import Scorer
from labelmill.models.shared.weights import fetch_weights
from labelmill.storage.images import Decoded, padded_crop
from tests.helpers import photo

CPU = Placement(torch.device("cpu"), torch.float32)


def normalised(pixels, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return torch.from_numpy((pixels / 255 - mean) / std).float().permute(2, 0, 1)[None]


def coverage(*masks):
    return pooling.coverage(torch.from_numpy(np.stack(masks)))


def halves():
    left = np.zeros((224, 224), bool)
    left[:, :112] = True
    pair = Image.new("RGB", (224, 224))
    for place, name in enumerate(("chelsea", "coffee")):
        pair.paste(photo(name).resize((112, 224)), (112 * place, 0))
    return np.array(pair), coverage(left, ~left)


@pytest.mark.parametrize(("family", "leading"), [("dino", 1), ("dinov2", 1), ("registers", 5), ("dinov3", 5)])
def test_each_family_gives_its_patches_without_class_and_register_tokens(tiny_backbones, family, leading):
    pixels = np.array(photo("chelsea").resize((112, 112)))
    found = Backbone(tiny_backbones[family], CPU)([pixels])
    model = transformers.AutoModel.from_pretrained(tiny_backbones[family]).eval()
    options = {"interpolate_pos_encoding": True} if family == "dino" else {}
    output = model(normalised(pixels), output_hidden_states=True, **options)
    block = [module for module in model.modules() if hasattr(module, "attention")][-1]
    entering = (block.layernorm_before if family == "dino" else block.norm1)(output.hidden_states[-2])
    expected = {"keys": block.attention.k_proj(entering), "values": block.attention.v_proj(entering)}
    for name, tokens in (expected | {"tokens": output.last_hidden_state}).items():
        torch.testing.assert_close(found[name].flatten(1, 2), tokens[:, leading:], atol=1e-4, rtol=1e-4)


def test_a_region_is_the_mean_of_its_patches_and_a_tiny_one_is_finite():
    features = torch.randn(14, 28, 5, generator=torch.Generator().manual_seed(0))
    large, tiny = np.zeros((2, 448, 448), bool)
    large[:64, 160:] = tiny[5, 5] = True
    pooled = pooling.pool(pooling.cell_weights(coverage(large, tiny), 14, 28), features.flatten(0, 1))
    torch.testing.assert_close(pooled, torch.stack([features[:2, 10:].mean((0, 1)), features[0, 0]]))


def test_views_drop_a_quarter_of_the_patches_but_never_all():
    weights = torch.zeros(2, 4000)
    weights[0], weights[1, 7] = 1, 1
    views = pooling.drop_patches(weights[None], 20, 0.25, [1])[0]
    assert torch.equal(views[:, 0], weights) and (views[1, :, 7] == 1).all()
    assert views[0, 1:].mean().item() == pytest.approx(0.75, abs=0.01)


def test_a_relabel_map_pools_as_its_enlargement_does():
    random = torch.Generator().manual_seed(0)
    logits, classes = (10 * torch.rand(30, 15, 15, generator=random)).topk(5, dim=0)
    file = io.BytesIO()
    torch.save(torch.stack([logits, classes.float()]), file)
    mask = np.zeros((56, 56), bool)
    mask[10:30, 25:50] = True
    enlarged = F.interpolate(torch.zeros(30, 15, 15).scatter(0, classes, logits)[None], 56, mode="bilinear")[0]
    found = pool_map(read_relabel_map(file.getvalue(), 30), coverage(mask))
    torch.testing.assert_close(found[1], enlarged[:, mask].mean(1).log_softmax(0))


def test_a_map_file_cannot_run_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    with pytest.raises(BadSample):
        read_relabel_map(pickle.dumps(Creates(), protocol=2), 10)
    assert not (tmp_path / "created").exists()


def test_a_classifiers_map_averages_to_its_own_answer_and_tells_two_objects_apart():
    teacher = DenseClassifier(str(fetch_weights("timm/resnet50.a1_in1k").folder()), CPU)
    pixels, coverages = halves()
    logits = teacher([pixels])[0]
    torch.testing.assert_close(logits.mean((0, 1)), teacher.model(normalised(pixels))[0], atol=1e-3, rtol=1e-3)
    _, left, right = pool_map(logits, coverages).argmax(1).tolist()
    assert left in range(281, 286) and right in (967, 968)  # cats; espresso and cup


@pytest.mark.parametrize(
    ("architecture", "side"), [("test_vit", 10), ("swin_tiny_patch4_window7_224", 7), ("test_convnext", 5)]
)
def test_any_kind_of_timm_classifier_gives_a_map(tmp_path, architecture, side):
    timm.models.save_for_hf(timm.create_model(architecture, num_classes=7), tmp_path, safe_serialization=True)
    teacher = DenseClassifier(str(tmp_path), CPU)
    logits = teacher([np.array(photo("coffee").resize((teacher.size, teacher.size)))] * 2)
    assert logits.shape == (2, side, side, 7) and logits[0].std((0, 1)).min() > 0


def test_the_scorer_pools_the_whole_image_as_open_clip_does_and_halves_apart(siglip):
    scorer = Scorer(siglip, CPU)
    pixels, coverages = halves()
    tokens = scorer.patch_tokens([pixels])[0]
    reference = open_clip.create_model(f"local-dir:{siglip.folder()}").eval()
    expected = reference.encode_image(normalised(pixels, 0.5, 0.5), normalize=True)
    words = open_clip.get_tokenizer(f"local-dir:{siglip.folder()}")(["a cat"])
    torch.testing.assert_close(scorer.embed_texts(["a cat"]), reference.encode_text(words, normalize=True))
    torch.testing.assert_close(scorer.embed_regions(tokens, torch.ones(1, 196)), expected, atol=1e-4, rtol=1e-4)
    _, on_masks, on_parts = RegionScorer(scorer, ["bus", "cat", "cup of coffee"])(tokens[None], coverages[None])
    assert on_masks[0].argmax(1).tolist() == [1, 2] and on_parts[..., 0].max() < -5


def test_a_clip_with_a_causal_mask_loads_as_open_clip_loads_it(tmp_path):
    towers = {"vision_cfg": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}}
    config = {"embed_dim": 16, "text_cfg": {"width": 32, "heads": 2, "layers": 1}, **towers}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    reference = open_clip.CLIP(**config).eval()
    torch.save(reference.state_dict(), tmp_path / "open_clip_pytorch_model.bin")
    scorer, pixels = Scorer(fetch_weights(str(tmp_path)), CPU), np.array(photo("coffee").resize((32, 32)))
    expected = reference.encode_image(
        normalised(pixels, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD), True
    )
    torch.testing.assert_close(scorer.embed_images([pixels]), expected)
    torch.testing.assert_close(
        scorer.embed_texts(["a cup"]), reference.encode_text(open_clip.tokenize(["a cup"]), True)
    )


def test_a_folders_revision_follows_its_content(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(LabelmillError, match="Cannot get the model"):
        fetch_weights(str(tmp_path))
    revisions = set()
    for content in (b"a", b"b", b"a"):
        (tmp_path / "model.safetensors").write_bytes(content)
        revisions.add(fetch_weights(str(tmp_path)).revision)
    assert len(revisions) == 2


def test_models_import_on_a_bare_machine():
    code = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["pydantic", "webdataset", "prefect", "ray", "fsspec", "pyarrow"]))
import labelmill.models
for module in pkgutil.walk_packages(labelmill.models.__path__, "labelmill.models."):
    importlib.import_module(module.name)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_layers_follow_float64_and_no_token_depends_on_another(dtype):
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(300, 257).requires_grad_(False), torch.randn(2, 9, 300).abs()
    tokens[0, 0], tokens[0, 1], tokens[1] = 0, -3, tokens[1] * 1000
    quick, tokens = Int8Linear(layer.weight, layer.bias), tokens.to(dtype)
    expected = layer.double()(tokens.double())
    assert ((quick(tokens) - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.015
    assert torch.equal(quick(tokens)[:1, 2:4], quick(tokens[:1, 2:4]))


@pytest.mark.parametrize("sharpness", [0.01, 1, 1000])
def test_attention_in_bfloat16_follows_float64(sharpness):
    torch.manual_seed(0)
    query, key, value = (torch.randint(-3, 4, (2, length, 3, 16)).transpose(1, 2) for length in (5, 37, 37))
    expected = F.scaled_dot_product_attention(query.double(), key.double(), value.double(), scale=sharpness)
    found = attend(query.bfloat16(), key.bfloat16(), value.bfloat16(), sharpness)
    assert (found - expected).norm() / expected.norm() < 0.01


def test_the_default_precision_keeps_siglips_view_of_a_photo(siglip):
    default, pixels = choose_placement("auto"), [halves()[0]]
    exact, quick = (Scorer(siglip, placement).embed_images(pixels).cpu() for placement in (CPU, default))
    assert (exact @ quick.T).item() > 0.99


@pytest.mark.parametrize("pad", [True, False])
def test_a_crop_is_pillows(pad):
    image, box = photo("coffee"), (90, 40, 510, 250)
    expected = (
        padded_crop(Decoded(image, image.size), box, 64) if pad else image.resize((64, 64), Image.Resampling.BOX, box)
    )
    (found,) = crop(torch.from_numpy(np.array(image)), torch.tensor([box]) / torch.tensor(image.size * 2), 64, pad)
    assert (found.float() - torch.from_numpy(np.array(expected))).abs().mean() < 2
