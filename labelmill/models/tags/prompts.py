"""Label queries: each tag's name in many sentences, through a text encoder, averaged."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.shared.scorer import Scorer

_SUBJECTS = ("{a} {}", "the {}")
_PLAIN = ["a photo with {a} {} in it.", "a photo of {a} {}.", "a photo of the {}.", "there is {a} {} in the scene."]
_COUNTED = [f"a photo of {word} {{}}." for word in ("my", "one", "many")]
_LOOKS = ["good", "bad", "bright", "dark", "blurry", "cropped", "close-up", "pixelated", "low resolution"]
_LOOKS += ["jpeg corrupted", "black and white"]
_QUALITIES = ("nice", "cool", "weird", "small", "large", "clean", "dirty", "hard to see")
_RENDITIONS = ("plastic", "toy", "plushie", "cartoon", "embroidered")
TEMPLATES = [
    *_PLAIN,
    *_COUNTED,
    *(f"a {look} photo of {subject}." for look in _LOOKS for subject in _SUBJECTS),
    *(f"a photo of {article} {quality} {{}}." for quality in _QUALITIES for article in ("a", "the")),
    *(f"this is {article} {rendition} {{}}." for rendition in _RENDITIONS for article in ("a", "the")),
    *(f"a painting of {subject}." for subject in _SUBJECTS),
]


def label_queries(scorer: Scorer, names: Sequence[str], templates: int) -> Tensor:
    """Unit vectors [C, D], from the first few `templates`."""
    words = [name.lower().replace("_", " ").replace("/", " or ") for name in names]
    articles = {word: "an" if word[:1] in "aeiou" else "a" for word in words}
    sentences = ([template.format(word, a=articles[word]) for word in words] for template in TEMPLATES[:templates])
    return F.normalize(torch.stack(list(map(scorer.embed_vocabulary, sentences))).sum(0))
