"""Real architectures with random weights, saved as folders, at the published size or tiny. They need no network."""

import json
import string
from pathlib import Path

import numpy as np
import skimage.data
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file

from labelmill.models.classifier.network import Classification, Classifier, ClassifierBatch
from labelmill.models.ram.network import Ram, RamArchitecture
from labelmill.models.ram.objective import TaggerBatch, Tagging
from labelmill.models.yolo_world.augment import Scene
from labelmill.models.yolo_world.network import YoloArchitecture, YoloWorld
from labelmill.models.yolo_world.objective import Detection, collate

VITS = {"tiny": (32, 2, 2), "B": (768, 12, 12), "L": (1024, 24, 16), "g": (1536, 40, 24)}  # width, depth, heads
_TINY_TOWER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_TINY_SWIN = {"embed_dim": 8, "depths": [1, 1, 2, 1], "num_heads": [1, 2, 2, 4]}


def photos(count):
    """Those that scikit-image ships, each framed a little differently."""
    scenes = [Image.fromarray(getattr(skimage.data, name)()) for name in ("chelsea", "coffee", "astronaut", "rocket")]
    return [scenes[n % 4].crop((n % 40, n % 30, *scenes[n % 4].size)).resize((500, 375)) for n in range(count)]


def backbone(folder, family, size="tiny"):
    width, depth, heads = VITS[size]
    shape = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    config = {
        "dino": tf.ViTConfig(patch_size=8, intermediate_size=4 * width, **shape),
        "dinov2": tf.Dinov2Config(patch_size=14, **shape),
        "registers": tf.Dinov2WithRegistersConfig(patch_size=14, use_swiglu_ffn=size == "g", **shape),
        "dinov3": tf.DINOv3ViTConfig(patch_size=16, intermediate_size=4 * width, num_register_tokens=4, **shape),
    }[family]
    tf.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def grounder(folder, kind, tiny=True, tokenizer=None):
    """`kind` is its model type. Only Grounding DINO comes at its published size, Swin-B."""
    if kind == "owlv2":
        letters = ["!", *(one + end for one in string.ascii_lowercase for end in ("", "</w>"))]
        vocabulary = {token: number for number, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
        vision = _TINY_TOWER | {"image_size": 64, "patch_size": 16}
        config = tf.Owlv2Config(text_config=_TINY_TOWER, vision_config=vision, projection_dim=32)
        images = tf.Owlv2ImageProcessor(size={"height": 64, "width": 64})
        processor = tf.Owlv2Processor(images, tf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!"))
    else:
        swin = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32], "window_size": 12}
        options, size = {}, {"shortest_edge": 800, "longest_edge": 1333}
        if tiny:
            swin, size = _TINY_SWIN | {"window_size": 4}, {"shortest_edge": 128, "longest_edge": 224}
            options = {
                "text_config": tf.BertConfig(**_TINY_TOWER),
                "d_model": 32,
                "num_queries": 12,
                "max_text_len": 32,
            }
            options |= {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        config = tf.AutoConfig.for_model(kind, backbone_config=tf.SwinConfig(**swin, out_indices=[2, 3, 4]), **options)
        processor = tf.GroundingDinoProcessor(tf.GroundingDinoImageProcessor(size=size), tokenizer or _spelling_bert())
    model = tf.AutoModelForZeroShotObjectDetection.from_config(config)
    for parameter in model.parameters() if tiny else ():  # the initial values would saturate or hide much of the output
        torch.nn.init.normal_(parameter, std=0.2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def _spelling_bert():
    """Its pieces are letters. The marks have BERT's own numbers, which Grounding DINO relies on."""
    marks = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    marks |= dict(enumerate((start + one for one in string.ascii_lowercase for start in ("", "##")), 200))
    return tf.BertTokenizer(vocab={marks.get(number, f"[unused{number}]"): number for number in range(1030)})


def clip(folder, tiny=True, siglip=False):
    """OpenAI's ViT-B/32 in open_clip's format; with `siglip`, a tiny one whose image tower pools as SigLIP's does."""
    import open_clip

    config = open_clip.get_model_config("ViT-B-32-quickgelu")
    if tiny:
        config |= {"embed_dim": 64, "text_cfg": {"width": 32, "layers": 1, "heads": 2}}
        config["vision_cfg"] = {"width": 32, "layers": 1, "image_size": 32, "patch_size": 16, "head_width": 16}
    if siglip:
        config["vision_cfg"] = {"timm_model_name": "test_vit3", "timm_pool": "map", "image_size": 160}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    for name, parameter in model.named_parameters():  # or all texts would be nearly the same
        if name.endswith(("token_embedding.weight", "attn.out_proj.weight")) and tiny:
            torch.nn.init.normal_(parameter)
    save_file(model.state_dict(), Path(folder, "open_clip_model.safetensors"))
    return str(folder)


def timm_model(folder, name, **arguments):
    import timm

    model = timm.create_model(name, **arguments)
    config = {"architecture": name, "model_args": arguments, "num_classes": model.num_classes}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config | {"pretrained_cfg": model.pretrained_cfg}))
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, f"{folder}/model.safetensors")
    return str(folder)


def swin(folder):
    return timm_model(folder, "swin_tiny_patch4_window7_224", **_TINY_SWIN)


def lesson(kind, tiny, images):
    """The objective of "classifier", "yolo-world" or "ram", and one batch for it."""
    side, random = 64 if tiny else 640 if kind == "yolo-world" else 224, np.random.default_rng(0)
    pictures = [np.array(photo.resize((side, side))) for photo in photos(images)]
    pixels, timm = torch.from_numpy(np.stack(pictures)), {"arguments": {}, "mean": [0.5] * 3, "std": [0.25] * 3}
    if kind == "classifier":
        model = Classifier(timm | {"architecture": "test_resnet" if tiny else "resnet50"}, 1000)
        return Classification(model, 1), ClassifierBatch(pixels, torch.rand(images, 1000) ** 500)
    texts = torch.nn.functional.normalize(torch.randn(80 if tiny or kind == "yolo-world" else 4585, 512))
    if kind == "yolo-world":
        boxes = np.sort(random.uniform(0, side, (images, 20, 2, 2)), axis=2).reshape(images, 20, 4)
        samples = [
            (Scene(one, own, random.integers(0, 80, 20)), np.arange(80), 1.0) for one, own in zip(pictures, boxes)
        ]
        model = YoloWorld(YoloArchitecture("N" if tiny else "L", "v1"))
        return Detection(model, torch.nn.Embedding.from_pretrained(texts)), collate(samples)
    encoder = timm | {"architecture": "swin_large_patch4_window7_224", "arguments": _TINY_SWIN if tiny else {}}
    model = Ram(RamArchitecture(encoder, side, 512, *((64, 2, 100) if tiny else ())))
    words = torch.randint(1, 100, (2, images, 40))
    return Tagging(model, texts, None, 4), TaggerBatch(pixels, torch.rand(images, len(texts)) < 0.02, *words)
