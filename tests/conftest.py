import json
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
from labelmill.flows.server import NO_TELEMETRY  # noqa: E402
from labelmill.models.weights import fetch_weights  # noqa: E402
from tests.helpers import program  # noqa: E402

os.environ.update(NO_TELEMETRY)  # for the prefect command too


@pytest.fixture(scope="module")
def engine():
    """One real Prefect server and one real Ray for a module's runs, which would otherwise each start their own."""
    from prefect.settings import temporary_settings

    from labelmill.flows.launch import embedded_server, flush_prefect
    from labelmill.tasks.cluster import Cluster

    with ExitStack() as cleanup:
        server, client = cleanup.enter_context(embedded_server())
        Cluster(None, cleanup).connect()
        server.wait_until_ready()
        cleanup.enter_context(pytest.MonkeyPatch.context()).setenv("PREFECT_API_URL", client["api.url"])
        cleanup.enter_context(temporary_settings(client))
        cleanup.callback(flush_prefect)
        yield


def weights_or_skip(model):
    try:
        return fetch_weights(model)
    except LabelmillError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def siglip():
    return weights_or_skip("timm/ViT-B-16-SigLIP")


@pytest.fixture(scope="session")
def owlvit():
    return weights_or_skip("google/owlvit-base-patch32")


@pytest.fixture(scope="session")
def tiny_grounders(tmp_path_factory):
    """The real architectures, tiny and with random weights, by model type."""
    import torch
    import transformers as tf

    bert = tf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    swin = tf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=4, out_indices=[2, 3, 4])
    dino = {"backbone_config": swin, "text_config": tf.BertConfig(**small), "d_model": 32, "num_queries": 12}
    dino |= {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_text_len": 32}
    dino_images = tf.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 224})
    letters = [chr(code) + end for code in range(97, 123) for end in ("", "</w>")]
    vocabulary = {token: number for number, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    clip = tf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!")
    owl = tf.Owlv2Config(
        text_config=small, vision_config=small | {"image_size": 64, "patch_size": 16}, projection_dim=32
    )
    parts = {
        "grounding-dino": (tf.GroundingDinoConfig(**dino), tf.GroundingDinoProcessor(dino_images, bert)),
        "mm-grounding-dino": (tf.MMGroundingDinoConfig(**dino), tf.GroundingDinoProcessor(dino_images, bert)),
        "owlv2": (owl, tf.Owlv2Processor(tf.Owlv2ImageProcessor(size={"height": 64, "width": 64}), clip)),
    }
    folders = {kind: str(tmp_path_factory.mktemp(kind)) for kind in parts}
    torch.manual_seed(0)
    for kind, (config, processor) in parts.items():
        model = tf.AutoModelForZeroShotObjectDetection.from_config(config)
        for parameter in model.parameters():  # the initial values would saturate or hide much of the output
            torch.nn.init.normal_(parameter, std=0.2)
        model.save_pretrained(folders[kind])
        processor.save_pretrained(folders[kind])
    return folders


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """The four real architectures, tiny and with random weights, by family."""
    import torch
    import transformers

    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    configs = {
        "dino": transformers.ViTConfig(patch_size=8, intermediate_size=64, **size),
        "dinov2": transformers.Dinov2Config(patch_size=14, **size),
        "registers": transformers.Dinov2WithRegistersConfig(patch_size=14, num_register_tokens=4, **size),
        "dinov3": transformers.DINOv3ViTConfig(patch_size=16, intermediate_size=64, num_register_tokens=4, **size),
    }
    folders = {family: str(tmp_path_factory.mktemp(family)) for family in configs}
    torch.manual_seed(0)
    for family, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folders[family])
    return folders


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """OpenAI's architecture in open_clip's format, tiny and with random weights."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("clip")
    tower = {"width": 32, "layers": 1}
    config = {"embed_dim": 64, "quick_gelu": True, "text_cfg": tower | {"heads": 2}}
    config["vision_cfg"] = tower | {"image_size": 32, "patch_size": 16, "head_width": 16}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    for name, parameter in model.named_parameters():  # or all texts would be nearly the same
        if name.endswith(("token_embedding.weight", "attn.out_proj.weight")):
            torch.nn.init.normal_(parameter)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def tiny_swin(tmp_path_factory):
    import timm
    from safetensors.torch import save_file

    folder, name = tmp_path_factory.mktemp("swin"), "swin_tiny_patch4_window7_224"
    arguments = {"embed_dim": 8, "depths": [1, 1, 2, 1], "num_heads": [1, 2, 2, 4]}
    model = timm.create_model(name, **arguments)
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, folder / "model.safetensors")
    return str(folder)
