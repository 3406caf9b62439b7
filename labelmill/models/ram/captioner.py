"""RAM's caption branch: tags meet the image in the interaction encoder, and the text decoder reads that alone."""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labelmill.models.ram.layers import DROPOUT, Attention, CrossLayer, initialise, layer_norm

LENGTH = 40
PROMPT = "a picture of "
_HEAD_WIDTH, _POSITIONS, _SHARED_LAYERS = 64, 512, 2
_BEAMS, _SHORTEST, _LONGEST = 3, 10, 30


class _Bert(nn.Module):
    def __init__(self, words: int, width: int, context_width: int, layers: int, borrowed: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(_POSITIONS, width)
        self.norm = layer_norm(width)
        self.attentions = nn.ModuleList(Attention(width, width) for _ in range(layers))
        self.layers = nn.ModuleList(CrossLayer(width, context_width) for _ in range(layers - borrowed))

    def forward(
        self, tokens: Tensor, context: Tensor, mask: Tensor | None, borrowed: Iterable[nn.Module] = ()
    ) -> Tensor:
        """Without a `mask`, it is causal."""
        x = F.dropout(self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]]), DROPOUT, self.training)
        heads = max(1, x.shape[2] // _HEAD_WIDTH)
        for attention, layer in zip(self.attentions, chain(borrowed, self.layers)):
            x = layer(attention(x, x, heads, mask, causal=mask is None), context, heads)
        return x


class Captioner(nn.Module):
    """The caption branch. Its interaction encoder's first two layers are the tag decoder's, passed as `shared`."""

    def __init__(self, words: int, width: int, image_width: int, layers: int) -> None:
        super().__init__()
        self.interaction = _Bert(words, width, image_width, layers, _SHARED_LAYERS)
        self.writer = _Bert(words, width, width, layers, 0)
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), layer_norm(width), nn.Linear(width, words))
        self.apply(initialise)

    def next_words(self, captions: Tensor, context: Tensor) -> Tensor:
        return self.head(self.writer(captions, context, None))

    def loss(self, image: Tensor, tags: Tensor, captions: Tensor, prompt: int, shared: Iterable[nn.Module]) -> Tensor:
        """tags, captions: [B, L], padded with 0. The first `prompt` tokens of a caption are given."""
        logits = self.next_words(captions[:, :-1], self.interaction(tags, image, tags != 0, shared))[:, prompt - 1 :]
        targets = captions[:, prompt:].flatten()
        return F.cross_entropy(logits.flatten(0, 1).float(), targets, ignore_index=0, label_smoothing=0.1)

    def write(
        self, image: Tensor, tags: Tensor, prompt: Sequence[int], end: int, shared: Iterable[nn.Module]
    ) -> list[list[int]]:
        """Beam search. Returns each image's tokens after the prompt."""
        context = self.interaction(tags, image, tags != 0, shared).repeat_interleave(_BEAMS, 0)
        beams = torch.tensor(prompt, device=image.device).expand(len(context), -1)
        totals = torch.full((len(image), _BEAMS), -torch.inf, device=image.device)
        totals[:, 0] = 0
        firsts = torch.arange(len(image), device=image.device)[:, None] * _BEAMS
        while beams.shape[1] < _LONGEST and not (ended := (beams == end).any(1)).all():
            steps = self.head(self.writer(beams, context, None)[:, -1]).float().log_softmax(1)
            steps[:, 0] = -torch.inf
            if beams.shape[1] < _SHORTEST:
                steps[:, end] = -torch.inf
            steps[ended] = -torch.inf
            steps[ended, 0] = 0  # a finished beam is padded, at no cost
            totals, chosen = (totals.view(-1, 1) + steps).view(len(image), -1).topk(_BEAMS)
            origins, words = (firsts + chosen // steps.shape[1]).flatten(), (chosen % steps.shape[1]).view(-1, 1)
            beams = torch.cat([beams[origins], words], 1)
        best = (totals / (beams != 0).sum(1).view_as(totals)).argmax(1) + firsts[:, 0]
        return [[word for word in beam if word not in (0, end)] for beam in beams[best, len(prompt) :].tolist()]
