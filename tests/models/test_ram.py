import re

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.tagger import literal_decoder
from labelmill.errors import LabelmillError
from labelmill.models.ram.importing import import_tagger, resize_table
from labelmill.models.ram.network import Decoder, Ram, RamArchitecture
from labelmill.models.ram.objective import asymmetric_loss
from labelmill.models.ram.quick import QuickDecoder
from labelmill.models.ram.thresholds import calibrate
from labelmill.models.tags.clusters import cluster_tag
from labelmill.models.tags.prompts import TEMPLATES
from labelmill.settings.ram import RamSettings

SWIN = {"architecture": "swin_large_patch4_window12_384", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
SWIN["arguments"] = {"embed_dim": 8, "depths": [1, 1, 2, 1], "num_heads": [1, 2, 2, 4]}


@pytest.fixture
def decoder():
    torch.manual_seed(0)
    decoder = Decoder(RamArchitecture(None, text_width=32, width=64)).eval().requires_grad_(False)
    for parameter in decoder.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return decoder


@pytest.fixture
def tagger():
    torch.manual_seed(0)
    return Ram(RamArchitecture(SWIN, 96, 32, 64, caption_layers=3, words=50)).eval().requires_grad_(False)


def test_the_decoder_is_the_papers_formula_and_no_tag_sees_another(decoder):
    tokens, queries = torch.randn(3, 10, 32), torch.randn(7, 32)
    logits = decoder(tokens, queries)
    torch.testing.assert_close(logits[1], literal_decoder(decoder, tokens[1], queries), atol=1e-5, rtol=0)
    torch.testing.assert_close(decoder(tokens[2:], queries[[5, 1]]), logits[2:, [5, 1]], atol=1e-5, rtol=0)


@pytest.mark.parametrize("rough", [torch.bfloat16, None])
def test_the_quick_decoder_emits_the_same_tags(decoder, rough):
    tokens, queries = torch.randn(2, 10, 32), torch.randn(1500, 32)
    exact = decoder(tokens, queries)
    thresholds = torch.full_like(exact, exact.quantile(0.9).item())
    assert torch.equal(QuickDecoder(decoder, queries, rough)(tokens, thresholds) > thresholds, exact > thresholds)


def test_the_asymmetric_loss():
    logits = torch.tensor([0.04, 0.5, 0.5]).logit().requires_grad_()
    losses = asymmetric_loss(logits, torch.tensor([False, False, True]))
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([0, 0.002234, 0.6931], rel=1e-3) and logits.grad[0] == 0


def test_the_full_presets_use_every_template():
    assert len(set(TEMPLATES)) == RamSettings.presets["paper"]["model"]["templates"]


def test_the_text_decoder_is_causal(tagger):
    context, caption = torch.randn(1, 4, 64), torch.tensor([[3, 4, 5, 6]])
    first, second = (tagger.captioner.next_words(one, context) for one in (caption, torch.tensor([[3, 4, 9, 9]])))
    assert torch.allclose(first[0, :2], second[0, :2], atol=1e-6) and not torch.allclose(first[0, 2], second[0, 2])


def test_beam_search_writes_the_captions_that_were_learnt(tagger):
    images, tags = torch.randn(2, 5, 32), torch.tensor([[49, 7, 2, 0], [49, 8, 9, 2]])
    captions = torch.tensor([[48, 3, *range(10, 22), 2], [48, 3, *range(30, 39), 2, 0, 0, 0]])
    optimiser, shared = torch.optim.Adam(tagger.requires_grad_().parameters(), 2e-3), tagger.decoder.layers
    for _ in range(60):
        optimiser.zero_grad()
        tagger.captioner.loss(images, tags, captions, 2, shared).backward()
        optimiser.step()
    assert shared[1].cross.key.weight.grad.any()
    assert tagger.captioner.write(images, tags, [48, 3], 2, shared) == [[*range(10, 22)], [*range(30, 39)]]


def test_resizing_a_position_table_keeps_its_centre_and_its_constants():
    table = torch.cat([torch.randn(169, 1), torch.full((169, 1), 3.0)], 1)
    larger = resize_table(table, 529).view(23, 23, 2)
    assert resize_table(table, 169) is table
    torch.testing.assert_close(larger[10:13, 10:13], table.view(13, 13, 2)[5:8, 5:8])
    torch.testing.assert_close(larger[[0, 0, 22], [0, 22, 0]], table[[0, 12, 156]])
    torch.testing.assert_close(larger[..., 1], torch.full((23, 23), 3.0))


def official_weights(tagger):
    weights = {
        "label_embed": torch.randn(6, 32),
        "visual_encoder.layers.0.blocks.0.attn.relative_position_index": torch.ones(9),
    }
    for name, tensor in tagger.state_dict().items():
        for ours, theirs in [
            (r"encoder\.body\.layers\.(\d)\.downsample", lambda n: f"visual_encoder.layers.{int(n[1]) - 1}.downsample"),
            (r"^encoder\.body", "visual_encoder"),
            (r"^encoder\.project", "image_proj"),
            (r"^decoder\.queries", "wordvec_proj"),
            (r"^decoder\.score", "fc"),
            (r"^captioner\.interaction\.layers\.(\d)", lambda n: f"tag_encoder.encoder.layer.{int(n[1]) + 2}"),
            (r"^captioner\.writer\.layers", "captioner.writer.encoder.layer"),
            (r"^decoder\.layers", "tagging_head.encoder.layer"),
            (r"attentions\.(\d)", r"encoder.layer.\1.attention"),
            (r"(interaction|writer)\.(word|position)s", r"\1.embeddings.\2_embeddings"),
            (r"(interaction|writer)\.norm", r"\1.embeddings.LayerNorm"),
            (r"^captioner\.interaction", "tag_encoder"),
            (r"^captioner\.writer", "text_decoder.bert"),
            (r"^captioner\.head\.0", "text_decoder.cls.predictions.transform.dense"),
            (r"^captioner\.head\.2", "text_decoder.cls.predictions.transform.LayerNorm"),
            (r"^captioner\.head\.3\.weight", "text_decoder.cls.predictions.decoder.weight"),
            (r"^captioner\.head\.3", "text_decoder.cls.predictions"),
            (r"\.cross\.", ".crossattention."),
            (r"attention\.(query|key|value)", r"attention.self.\1"),
            (r"attention\.out\.", "attention.output.dense."),
            (r"(attention|layer\.\d)\.norm", r"\1.output.LayerNorm"),
            (r"\.expand", ".intermediate.dense"),
            (r"\.shrink", ".output.dense"),
        ]:
            name = re.sub(ours, theirs, name)
        weights[name] = weights[name.replace("tagging_head", "tag_encoder")] = tensor
    return weights


def test_the_official_layout_is_imported_strictly(tagger):
    weights = official_weights(tagger)
    imported, queries = import_tagger(weights)
    assert imported.architecture == tagger.architecture and queries is weights["label_embed"]
    torch.testing.assert_close(imported.state_dict(), tagger.state_dict())
    for lost in ("label_embed", "tagging_head.encoder.layer.1.crossattention.self.key.bias"):
        with pytest.raises(LabelmillError, match="lacks"):
            import_tagger({name: tensor for name, tensor in weights.items() if name != lost})


def test_the_text_decoder_is_transformers_bert(tagger):
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 1, "intermediate_size": 256}
    config = transformers.BertConfig(vocab_size=50, is_decoder=True, add_cross_attention=True, **sizes)
    bert, weights = transformers.BertModel(config, add_pooling_layer=False).eval(), official_weights(tagger)
    own = {name.removeprefix("text_decoder.bert."): one for name, one in weights.items() if ".bert." in name}
    bert.load_state_dict(own | {"embeddings.token_type_embeddings.weight": torch.zeros(2, 64)})
    words, context = torch.tensor([[4, 9, 30, 2]]), torch.randn(1, 6, 64)
    expected = bert(words, encoder_hidden_states=context).last_hidden_state
    torch.testing.assert_close(tagger.captioner.writer(words, context, None), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("planted", [1, 6])
def test_outliers_are_flagged_even_when_they_win_a_centre_and_both_looks_survive(planted):
    random = np.random.default_rng(planted)
    modes = np.repeat([0, 1, 2], [50, 50 - planted, planted])
    regions = F.normalize(torch.from_numpy(np.eye(16)[modes] + random.normal(0, 0.05, (100, 16)))).numpy()
    looks = cluster_tag(regions)
    flagged = looks.distances(regions) > looks.limit
    assert flagged.sum() == 10 and flagged[modes == 2].all()
    assert cluster_tag(regions[:19]) is None


def test_equal_regions_have_no_outliers():
    looks = cluster_tag(np.ones((30, 4)))
    assert not (looks.distances(np.ones((1, 4))) > looks.limit).any()


def test_a_common_tag_gets_its_own_threshold_and_a_rare_one_the_common_one():
    truths = np.arange(400)[:, None] < [300, 100, 1, 0]
    thresholds, common = calibrate(np.where(truths, [0.9, 0.5, 0.2, 0.2], [0.6, 0.3, 0.1, 0.1]), truths)
    assert 0.6 < thresholds[0] < 0.9 and 0.3 < thresholds[1] < 0.5
    assert thresholds[3] == common and thresholds[2] == pytest.approx(common, abs=0.06)
