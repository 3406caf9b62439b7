"""The text side of YOLO-World: bare phrases to unit vectors."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from labelmill.models.shared.device import Placement
from labelmill.models.shared.scorer import Scorer, encode_tokens
from labelmill.models.shared.weights import Weights

BLANK = ""  # training pads with it, so the neck expects one among the texts


class TextEncoder:
    def __init__(self, weights: Weights, tuned: dict[str, Tensor], placement: Placement) -> None:
        """`tuned` replaces the published weights of the tower, if it has been trained further."""
        exact = placement._replace(int8=False)  # a detector was trained on these very vectors
        self.scorer, self._tuned = Scorer(weights, exact, images=False), bool(tuned)
        if tuned:
            self.tower().load_state_dict(tuned, strict=False)

    def tower(self) -> nn.Module:
        self.scorer.tokenize([])  # loads it
        return self.scorer.model

    def __call__(self, texts: Sequence[str]) -> Tensor:
        return self.scorer.embed_texts(texts) if self._tuned else self.scorer.embed_vocabulary(texts)


def centred(vectors: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(vectors - centre.to(vectors.device), dim=-1)


class LearningTexts(nn.Module):
    """Like an embedding table over `texts`, but through the tower, which learns too."""

    tokens: Tensor
    centre: Tensor

    def __init__(self, encoder: TextEncoder, texts: Sequence[str], centre: Tensor) -> None:
        super().__init__()
        self.tower = encoder.tower()
        for name, parameter in self.tower.named_parameters():
            parameter.requires_grad_(not name.startswith("logit_"))
        self.register_buffer("tokens", encoder.scorer.tokenize(list(texts)), persistent=False)
        self.register_buffer("centre", centre, persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        distinct, places = numbers.unique(return_inverse=True)
        return centred(F.normalize(encode_tokens(self.tower, self.tokens[distinct]).float()), self.centre)[places]
