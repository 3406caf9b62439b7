import numpy as np
import pytest
import torch

from labelmill.models.relabel import heads
from labelmill.models.relabel.evidence import Evidence, blend, name_masks
from labelmill.models.relabel.labeler import Labeler
from labelmill.tasks.relabel.train_labeler import select_masks


def fitted(signal, hidden, folds=5):
    random = np.random.default_rng(0)
    labels = np.arange(120) % 4
    features = (random.normal(size=(120, 1, 64)) + signal * random.normal(size=(4, 1, 64))[labels]).astype(np.float16)
    examples = heads.FeatureRows(features, np.arange(120), labels, random.integers(1000, size=120))
    model = heads.Heads(folds, 64, hidden, 4)
    heads.train(model, examples, epochs=1)
    return model, heads.calibrate(model, examples), torch.from_numpy(features[:, 0])


@pytest.mark.parametrize("hidden", [0, 128])
def test_heads_learn_real_classes_and_never_judge_an_image_that_they_saw(hidden):
    assert fitted(1, hidden)[1] > 0.95
    assert fitted(0, hidden, folds=1)[1] > 0.65  # noise can be memorised
    model, accuracy, features = fitted(0, hidden)
    assert accuracy < 0.4
    assert model.held_out(features, 0).exp().max() < 0.6


def test_a_saved_labeler_judges_as_before():
    probe, mlp = fitted(1, 0), fitted(1, 16)
    labeler = Labeler(probe[0], mlp[0], 0.25, {"known": torch.ones(4, dtype=torch.bool)})
    restored = Labeler.from_bytes(labeler.to_bytes({}))
    torch.testing.assert_close(restored.judge(mlp[2], 3, None), labeler.judge(mlp[2], 3, None))


def test_a_labeler_of_few_classes_cannot_claim_what_the_teacher_gives_to_others():
    teacher, labeler = torch.tensor([[0.01, 0.01, 0.98]]).log(), torch.tensor([[0.99, 0.01, 1e-9]]).log()
    blended = blend(teacher, labeler, torch.tensor([True, True, False]), 0.5).exp()[0]
    assert blended[2] == pytest.approx(0.98) and blended[0] > 9 * blended[1] and blended.sum() == pytest.approx(1)


def test_selection_keeps_supported_masks_and_each_class_its_best():
    #                  image 0: class 0 | image 1: class 1 | image 2: class 1
    support = np.array([0.99, 0.8, 0.7, 0.9, 0.99, 0.2, 0.99, 0.3, 0.1])
    assert select_masks(support, np.array([0, 4, 6, 9]), np.array([0, 1, 1]), 0.75).tolist() == [1, 3, 7]


def test_each_likely_class_gets_its_own_mask():
    scores = torch.tensor([[0.9, 0.0, 0.0], [0.1, 0.9, 0.2], [0.1, 0.8, 0.7], [0.8, 0.0, 0.01]])
    looks, nothing = scores.logit(1e-4), torch.zeros(4, 3)
    assert name_masks(scores, Evidence(looks, *[nothing] * 4), original=0) == [0, 1, 2, 0]
