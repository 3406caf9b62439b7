"""A preset's scores rest on a calibration of its own models, or on what their authors published."""

import pytest

from labelmill.models.shared.calibration import nearest_calibration
from labelmill.settings.registry import FLOWS
from labelmill.tasks.ground.grounders import DINO
from labelmill.tasks.tags import setup as tags


def settings_of(flow, preset):
    return FLOWS[flow].settings.parse({"source": "a", "output": "b"}).with_preset(preset)


@pytest.mark.parametrize("preset", ["cpu", "gpu"])
def test_relabelling_and_tagging_are_calibrated_for_their_own_models(preset):
    relabelling = settings_of("relabel-imagenet", preset)
    for flow, models in (
        ("relabel-imagenet", [relabelling.features.model, relabelling.scorer.model, relabelling.teacher.model]),
        ("tag-images", tags.models(settings_of("tag-images", preset))),
    ):
        assert sorted(nearest_calibration(flow, models).models) == sorted(models)


def test_another_model_is_said_to_be_uncalibrated():
    models = ["facebook/dinov2-base", "timm/ViT-B-16-SigLIP"]
    assert "not calibrated for facebook/dinov2-base:" in nearest_calibration("relabel-imagenet", models).basis(models)


def test_the_gpu_preset_leaves_grounding_dino_at_its_published_operating_point():
    decide = settings_of("ground-captions", "gpu").decide
    assert (decide.threshold, decide.formulas, decide.relative) == (None, None, None)
    assert (DINO.formulas, DINO.threshold(DINO.formulas), DINO.relative) == ("confidence", 0.35, False)
