"""Phrases, and the grounders against transformers' own outputs."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from labelmill.errors import LabelmillError
from labelmill.models.ground.grounder import Boxes, shortlist
from labelmill.models.ground.load import load_grounder
from labelmill.models.ground.parser import find_parser
from labelmill.models.ground.phrases import PhraseFinder
from labelmill.models.shared.device import Placement
from labelmill.models.shared.pooling import box_weights
from labelmill.models.shared.texts import TextMemo, kept_on_disk
from tests.helpers import photo

CPU = Placement(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module")
def find():
    return PhraseFinder(find_parser("en_core_web_sm").name)


@pytest.mark.parametrize(
    ("caption", "phrases"),
    [
        ("A woman and a man hold two red umbrellas.", ["woman", "man", "red umbrellas"]),
        ("Stock photo of a dog on a white background, taken on Monday in London", ["dog"]),
        ("A TENNIS PLAYER HITS A BALL", ["tennis player", "ball"]),
        ("A group of people at a baseball game", ["people"]),
        ("A dog chases another dog", ["dog"]),
        ("İstanbul 😀 &amp; a <b>cat</b>\non the woman's T-shirt", ["cat", "woman", "t-shirt"]),
        ("It is there, and they like it!", []),
    ],
)
def test_phrases_are_what_can_have_a_box(find, caption, phrases):
    assert [phrase.text for phrase in find([caption])[0] if "stanbul" not in phrase.text] == phrases


def test_a_span_is_the_words_own_place_and_one_box_shows_the_singular(find):
    _, man, dogs = find(["A woman and a man with small dogs"])[0]
    assert (man.start, man.end, dogs.singular) == (14, 17, "small dog")


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(["a", "Red", "DOG", "cats", "İ", "ß", "-", "&lt;", "\n", "and", "猫"]) | st.text(max_size=4)
    )
)
def test_spans_always_slice_to_their_phrase(find, words):
    caption = " ".join(["the bus", *words])
    assert all(caption[one.start : one.end].lower() == one.text == one.text.strip() for one in find([caption])[0])


def test_a_missing_parser_names_the_command_that_installs_it():
    with pytest.raises(LabelmillError, match="python -m spacy download en_core_web_none"):
        find_parser("en_core_web_none")


def apart(grounder, images, phrases, floor):
    found = grounder(images, phrases, floor)
    return [found.take(found.images == number) for number in range(len(images))]


def reference(folder, image, text):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder).eval()
    inputs = processor(images=image, text=text, return_tensors="pt")
    with torch.no_grad():
        return processor, inputs, model(**inputs)


@pytest.mark.parametrize("kind", ["owlvit", "owlv2"])
def test_owl_gives_transformers_boxes_and_scores(request, kind):
    real = kind == "owlvit"
    folder = (
        str(request.getfixturevalue("owlvit").folder()) if real else request.getfixturevalue("tiny_grounders")[kind]
    )
    image, phrases = photo("coffee").resize((768, 768) if real else (64, 40)), ["cup", "pan"]
    processor, _, output = reference(folder, image, [[f"a photo of a {phrase}" for phrase in phrases]])
    (expected,) = processor.post_process_grounded_object_detection(output, -1, target_sizes=[image.size[::-1]])
    grounder = load_grounder(folder, kind, CPU)
    _, found = apart(grounder, [grounder.resize(photo("chelsea")), grounder.resize(image)], [["cat"], phrases], floor=0)
    torch.testing.assert_close(found.confidences.view(-1, 2), output.logits[0].sigmoid(), atol=2e-3, rtol=0)
    corners = (expected["boxes"] / torch.tensor(image.size * 2)).clamp(0, 1)
    torch.testing.assert_close(found.corners[found.phrases == 1], corners, atol=2e-3, rtol=0)
    assert len(grounder([grounder.resize(image)], [["very " * 40 + "big cup"]], floor=0).phrases) == len(corners)


@pytest.mark.parametrize("kind", ["grounding-dino", "mm-grounding-dino"])
def test_dino_scores_each_phrase_by_its_best_token_in_transformers_output(tiny_grounders, kind):
    image, phrases = photo("coffee").resize((192, 128)), ["red block", "block", "motorbike"]
    processor, inputs, output = reference(tiny_grounders[kind], image, [phrases])
    tokens = processor.tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    assert tokens == ["[CLS]", "red", "block", ".", "block", ".", "motor", "##bi", "##ke", ".", "[SEP]"]
    expected = torch.stack([output.logits[0].sigmoid()[:, own].amax(1) for own in ([1, 2], [4], [6, 7, 8])], 1)
    (boxes,) = processor.post_process_grounded_object_detection(output, inputs["input_ids"], threshold=-1)
    grounder = load_grounder(tiny_grounders[kind], kind, CPU)
    _, found = apart(
        grounder, [grounder.resize(image)] * 2, [["a much longer phrase than those", "b c d e"], phrases], floor=0
    )
    assert expected.std(1).min() > 1e-4
    torch.testing.assert_close(found.confidences.view(-1, 3), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.corners[found.phrases == 2], boxes["boxes"].clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dino_loses_no_phrase_however_many_or_odd(tiny_grounders, dtype):
    grounder = load_grounder(tiny_grounders["grounding-dino"], "grounding-dino", CPU._replace(dtype=dtype))
    phrases = [*(f"thing {number}" for number in range(25)), "u.s. flag?", "[SEP]", "...", "long " * 50]
    prompts = list(grounder.prompts(phrases))
    assert max(len(prompt.tokens) for prompt in prompts) == 32
    words = [grounder._tokenizer.decode(prompt.tokens[a:b]) for prompt in prompts for a, b in prompt.spans]
    assert words[:26] == [*phrases[:25], "u s flag"]
    images = [grounder.resize(Image.new("RGB", size)) for size in ((10_000, 20), (1, 1))]
    many, one = apart(grounder, images, [phrases, ["cat"]], floor=0)
    assert many.phrases.bincount().tolist() == [12] * len(phrases) and one.phrases.tolist() == [0] * 12


def test_the_shortlist_is_per_phrase():
    corners = [
        [0, 0, 0.5, 0.5],
        [0, 0, 0.5, 0.49],
        [0, 0, 0.5, 0.5],
        [0.5, 0.5, 1, 1],
        [0, 0.5, 0.5, 1],
        [0, 0, 0.001, 1],
    ]
    one = torch.tensor(corners), torch.tensor([0.8, 0.7, 0.6, 0.5, 0.4, 0.9]), torch.tensor([1, 1, 0, 1, 1, 0])
    twice = Boxes(*(torch.cat([field, field]) for field in one), torch.tensor([2] * 6 + [0] * 6))
    found = [own.confidences.tolist() for own in shortlist(twice, [(100, 100), (9, 9), (9000, 100)], 0.7, per_phrase=2)]
    assert found == [pytest.approx([0.8, 0.6, 0.5]), [], pytest.approx([0.9, 0.8, 0.6, 0.5])]


def test_box_weights_are_the_covered_share_of_each_cell():
    pixels = np.zeros((40, 40))
    pixels[5:20, 12:37] = 1
    expected = torch.from_numpy(pixels.reshape(4, 10, 4, 10).mean((1, 3))).float().flatten()
    torch.testing.assert_close(box_weights(torch.tensor([[12, 5, 37, 20]]) / 40, 4)[0], expected)


def test_each_distinct_text_is_encoded_once():
    asked = []
    memo = TextMemo(lambda texts: asked.extend(texts) or torch.tensor([[len(text)] for text in texts]))
    assert memo(["a", "bb", "a"]).flatten().tolist() == [1, 2, 1] and memo(["ccc", "bb"]).flatten().tolist() == [3, 2]
    assert asked == ["a", "bb", "ccc"]


def test_texts_on_disk_are_shared_between_lists_and_a_broken_cache_is_passed_over(tmp_path, monkeypatch):
    asked = []

    def lengths(texts, encoder="first"):
        encode = lambda new: asked.extend(new) or torch.tensor([[float(len(text))] for text in new])  # noqa: E731
        assert kept_on_disk(texts, encode, encoder).flatten().tolist() == list(map(len, texts))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    lengths(["a" * count for count in range(200)])
    lengths(["b", "aa", "b"])
    lengths(["aa"], "second")
    (tmp_path / "labelmill/texts.db").write_text("damaged" * 100)
    lengths(["aaa"])
    assert asked[200:] == ["b", "aa", "aaa"]


@pytest.mark.parametrize("kind", ["grounding-dino", "mm-grounding-dino"])
def test_dinos_boxes_do_not_depend_on_the_batch(tiny_grounders, kind):
    grounder = load_grounder(tiny_grounders[kind], kind, CPU._replace(dtype=torch.bfloat16))
    with torch.no_grad():
        for layer in grounder.model.model.encoder.layers:  # logits and a weight in the result, as trained layers have
            fusion = layer.fusion_layer
            for parameter in (fusion.attn.vision_proj.weight, fusion.attn.text_proj.weight):
                parameter.normal_(std=0.5)
            fusion.vision_param.fill_(1), fusion.text_param.fill_(1)
    sizes = {"coffee": (192, 128), "astronaut": (192, 128), "chelsea": (100, 220)}
    images = [grounder.resize(photo(name).resize(size)) for name, size in sizes.items()]
    phrases = [["red cup"], ["white suit"], ["grey cat"]]
    for image, own, together in zip(images, phrases, apart(grounder, images, phrases, floor=0)):
        torch.testing.assert_close(together[:3], grounder([image], [own], floor=0)[:3], atol=2e-3, rtol=0)
