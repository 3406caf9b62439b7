import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

# Prefect and Ray read these when they are imported.
_HOME = tempfile.TemporaryDirectory(prefix="labelmill-tests-")
os.environ["PREFECT_HOME"] = _HOME.name
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
for _name in ("PREFECT_API_URL", "RAY_ADDRESS"):
    os.environ.pop(_name, None)

import pytest  # noqa: E402

from labelmill.errors import LabelmillError  # noqa: E402
from labelmill.flows.runtime.server import NO_TELEMETRY  # noqa: E402
from labelmill.models.shared.weights import fetch_tokenizer, fetch_weights  # noqa: E402
from tests.helpers import program, tiny_models, unavailable  # noqa: E402

os.environ.update(NO_TELEMETRY)  # for the prefect command too


@pytest.fixture(scope="module")
def engine():
    """One real Prefect server and one real Ray for a module's runs, which would otherwise each start their own."""
    from prefect.settings import temporary_settings

    from labelmill.flows.runtime.launch import embedded_server, flush_prefect
    from labelmill.tasks.cluster.connection import Cluster

    with ExitStack() as cleanup:
        server, client = cleanup.enter_context(embedded_server())
        Cluster(None, cleanup).connect()
        server.wait_until_ready()
        cleanup.enter_context(pytest.MonkeyPatch.context()).setenv("PREFECT_API_URL", client["api.url"])
        cleanup.enter_context(temporary_settings(client))
        cleanup.callback(flush_prefect)
        yield


@pytest.fixture
def job(tmp_path):
    from tests.toy_job import ToyJob

    return ToyJob(tmp_path)


def random_models():
    import torch

    from benchmarks import random_models

    torch.manual_seed(0)
    return random_models


def real_weights(model):
    try:
        return fetch_weights(model)
    except LabelmillError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def siglip():
    return real_weights("timm/ViT-B-16-SigLIP")


@pytest.fixture(scope="session")
def owlvit():
    return real_weights("google/owlvit-base-patch32")


@pytest.fixture(scope="session")
def tiny_grounders(tmp_path_factory):
    """The real architectures, tiny and with random weights, by model type."""
    bert, kinds = fetch_tokenizer("google-bert/bert-base-uncased"), ("grounding-dino", "mm-grounding-dino", "owlv2")
    return {kind: random_models().grounder(tmp_path_factory.mktemp(kind), kind, tokenizer=bert) for kind in kinds}


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """The four real architectures, tiny and with random weights, by family."""
    families = ("dino", "dinov2", "registers", "dinov3")
    return {family: random_models().backbone(tmp_path_factory.mktemp(family), family) for family in families}


@pytest.fixture
def tiny(tiny_grounders, tiny_backbones, tiny_clip):
    return tiny_models(tiny_grounders, tiny_backbones, tiny_clip)


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return random_models().clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def tiny_swin(tmp_path_factory):
    return random_models().swin(tmp_path_factory.mktemp("swin"))
