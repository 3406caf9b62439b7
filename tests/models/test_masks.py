"""MaskCut against the dense solver, and the CRF against pydensecrf."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from benchmarks.plain import PlainRecipe, dense_crf, dense_maskcut, iou, resize_mask
from labelmill.models.crf import on_device, refine
from labelmill.models.maskcut import cut_graph, maskcut
from labelmill.models.relabel.proposals import pixel_masks
from labelmill.models.shared.flooding import _sweep, flood
from labelmill.models.shared.patch_graph import dense_graph
from tests.helpers import photo

PHOTOS = ("chelsea", "coffee", "astronaut", "rocket")


@pytest.fixture(scope="module")
def scenes():
    recipe = PlainRecipe(size=280)
    pixels = [recipe.resize(photo(name)) for name in PHOTOS]
    return pixels, torch.from_numpy(np.stack([recipe.features(image)[0] for image in pixels]))


@pytest.mark.parametrize("tau", [0.12, 0.3, 0.45])
@pytest.mark.parametrize("rows", [20, 13])
def test_cuts_equal_the_dense_solvers(scenes, tau, rows):
    features = scenes[1][:, :rows]
    expected = np.stack([dense_maskcut(image.numpy(), tau, 4) for image in features])
    found = maskcut(features, tau, 4).numpy()
    assert expected[:, 1:].any()
    assert min(iou(a, b) for a, b in zip(expected.reshape(-1, rows, 20), found.reshape(-1, rows, 20))) >= 0.98
    assert found.sum(1).max() == 1


def test_the_batched_graph_of_gpus_gives_the_same_cuts(scenes):
    unit = torch.nn.functional.normalize(scenes[1].flatten(1, 2), dim=-1)
    assert torch.equal(cut_graph(dense_graph(unit, 0.3), (4, 3, 20, 20), unit.device), maskcut(scenes[1], 0.3, 3))


@pytest.mark.parametrize(
    "features",
    [
        torch.ones(1, 8, 8, 4),
        torch.zeros(1, 8, 8, 4),
        torch.ones(2, 1, 1, 4),
        torch.eye(36).view(1, 6, 6, 36),
        torch.ones(0, 4, 4, 4),
    ],
    ids=["flat", "zero", "one patch", "no links", "no images"],
)
def test_degenerate_graphs_give_disjoint_masks(features):
    masks = maskcut(features, 0.3, 3)
    assert masks.shape == (len(features), 3, *features.shape[1:3]) and masks.dtype == torch.bool
    assert (masks.sum(1) <= 1).all()


def test_disconnected_objects_are_each_cut_out():
    parts = torch.zeros(12, 16, dtype=torch.long)
    parts[2:6, 2:6], parts[6:11, 9:15] = 1, 2
    masks = maskcut(torch.eye(3)[parts][None], 0.3, 2)[0]
    assert sorted(mask.tolist() for mask in masks) == sorted((parts == part).tolist() for part in (1, 2))


def test_the_crf_equals_pydensecrf_whatever_masks_share_the_call(scenes):
    overlaps = []
    for pixels, cuts in zip(scenes[0], maskcut(scenes[1], 0.3, 3).numpy()):
        image = pixels[:240]
        coarse = torch.from_numpy(np.stack([resize_mask(cut, (280, 280))[:240] for cut in cuts]))
        refined = refine(torch.from_numpy(image), coarse)
        assert torch.equal(refined[:1], refine(torch.from_numpy(image), coarse[:1]))
        assert not torch.equal(refined, coarse)
        overlaps += [iou(ours.numpy(), dense_crf(image, mask.numpy())) for ours, mask in zip(refined, coarse)]
    assert np.mean(overlaps) >= 0.985


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (260, 260)], ids=["one pixel", "thin", "outgrows the table"])
def test_the_crf_on_noise(shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    mask = np.zeros(shape, bool)
    mask[:, : shape[1] // 2 + 1] = True
    assert iou(refine(torch.from_numpy(image), torch.from_numpy(mask)[None])[0].numpy(), dense_crf(image, mask)) >= 0.97


def test_the_crf_refuses_masks_of_another_size():
    with pytest.raises(ValueError, match="uint8"):
        refine(torch.zeros(8, 8, 3, dtype=torch.uint8), torch.ones(1, 4, 4, dtype=torch.bool))


def test_refined_masks_have_no_holes_and_a_flat_image_has_none():
    cuts = torch.zeros(2, 10, 10, dtype=torch.bool)
    cuts[:, 2:8, 2:8] = True
    cuts[:, 4:6, 4:6] = False
    ring = resize_mask(cuts[0].numpy(), (100, 100))
    image = torch.from_numpy(np.repeat(ring[..., None], 3, 2).astype(np.uint8) * 200)
    images = torch.stack([image, torch.tensor([10, 200, 30], dtype=torch.uint8).expand_as(image)])
    (refined, unrefined), on_flat = pixel_masks(images, cuts.expand(2, -1, -1, -1), [True, False])
    assert np.array_equal(refined, ndimage.binary_fill_holes(ring)) and np.array_equal(unrefined, ring)
    assert not on_flat.any()


def test_the_batched_crf_of_gpus_equals_pydensecrf(scenes):
    images, cuts = np.stack(scenes[0])[:2, :240], maskcut(scenes[1][:2], 0.3, 2)
    coarse = cuts.repeat_interleave(14, 2).repeat_interleave(14, 3)[:, :, :240]
    refined = on_device.solve(torch.from_numpy(images), coarse).flatten(0, 1).numpy()
    expected = [dense_crf(image, mask) for image, own in zip(images, coarse.numpy()) for mask in own]
    assert np.mean(list(map(iou, refined, expected))) >= 0.985


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (40, 31)])
def test_the_sweeps_of_gpus_flood_a_maze_as_scipy_does(shape):
    random = torch.Generator().manual_seed(0)
    seeds, allowed = (torch.rand(8, *shape, generator=random) < share for share in (0.003 + 0.5 / shape[1] ** 2, 0.62))
    expected = [ndimage.binary_propagation(own & free, mask=free) for own, free in zip(seeds.numpy(), allowed.numpy())]
    assert np.array_equal(_sweep(seeds, allowed), expected) and np.array_equal(flood(seeds, allowed), expected)
