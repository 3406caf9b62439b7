"""RAM (Zhang et al., 2023): an image encoder, and a decoder in which each tag's text looks at the image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labelmill.models.ram.captioner import Captioner
from labelmill.models.ram.layers import CrossLayer, initialise
from labelmill.models.shared.pretrained import Normalise, build_timm

_HEADS = 4


@dataclass(frozen=True)
class RamArchitecture:
    encoder: dict[str, Any] | None  # a timm model; without one, the tokens are the scorer's views of the image
    side: int = 224
    text_width: int = 512
    width: int = 768
    caption_layers: int = 12  # 0 for no caption branch
    words: int = 30_524


class ImageEncoder(nn.Module):
    def __init__(self, architecture: RamArchitecture, folder: str | None) -> None:
        super().__init__()
        described, side = architecture.encoder or {}, architecture.side
        swin = {"img_size": side, "window_size": side // 32, "drop_path_rate": 0.1}
        options = swin if "swin_" in described["architecture"] else {}
        self.body = build_timm(described, folder, num_classes=0, **(options))
        self.project = nn.Linear(self.body.num_features, architecture.text_width)
        self.normalise = Normalise(described)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [B, H, W, 3] to [B, 1 + N, D]: the mean of the tokens, and then each."""
        maps = self.body.forward_features(self.normalise(pixels.permute(0, 3, 1, 2)))
        channels_first = maps.ndim == 4 and getattr(self.body, "output_fmt", "NCHW") == "NCHW"
        tokens = maps.flatten(2).transpose(1, 2) if channels_first else maps.flatten(1, -2)
        return self.project(torch.cat([tokens.mean(1, keepdim=True), tokens], 1))


class ZeroShot(nn.Module):
    """The scorer's own logit for a tag, on the whole image and in its best windows. The decoder corrects it."""

    typical: Tensor  # the query that the others are measured from

    def __init__(self, text_width: int) -> None:
        super().__init__()
        self.weights, self.bias = nn.Parameter(torch.tensor([0.03, 0.12, 0.08])), nn.Parameter(torch.tensor(-2.0))
        self.register_buffer("typical", torch.zeros(text_width))

    def forward(self, views: Tensor, queries: Tensor) -> Tensor:
        with torch.autocast(views.device.type, enabled=False):
            logits = 100 * views.float() @ (queries.float() - self.typical).T  # [B, V, C]
            best = logits.topk(min(4, views.shape[1]), 1).values
            return torch.stack([logits[:, 0], best[:, 0], best.mean(1)], 2) @ self.weights + self.bias


class Decoder(nn.Module):
    def __init__(self, architecture: RamArchitecture) -> None:
        super().__init__()
        width, text_width = architecture.width, architecture.text_width
        self.queries = nn.Linear(text_width, width)
        self.layers = nn.ModuleList(CrossLayer(width, text_width) for _ in range(2))
        self.score = nn.Linear(width, 1)
        self.apply(initialise)

    @torch.no_grad()
    def spread(self, queries: Tensor) -> None:
        """Initialise the first layer to magnify the differences between queries, which are nearly parallel."""
        mean = queries.mean(0).to(self.queries.weight)
        nn.init.normal_(self.queries.weight, std=0.5 / max(0.05, (queries.to(mean) - mean).norm(dim=1).mean().item()))
        self.queries.bias.copy_(-self.queries.weight @ mean)

    def forward(self, tokens: Tensor, queries: Tensor) -> Tensor:
        """tokens: [B, N, D]; queries: [C, D]; returns logits [B, C]."""
        x = F.relu(self.queries(queries))[None]
        for layer in self.layers:
            x = layer(x, tokens, _HEADS)
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.float(), self.score.weight.float(), self.score.bias.float())[..., 0]


class Ram(nn.Module):
    def __init__(self, architecture: RamArchitecture, encoder_folder: str | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = ImageEncoder(architecture, encoder_folder) if architecture.encoder else None
        self.decoder = Decoder(architecture)
        self.zero_shot = None if architecture.encoder else ZeroShot(architecture.text_width)
        if self.zero_shot:
            nn.init.zeros_(self.decoder.score.weight)
        sizes = (architecture.words, architecture.width, architecture.text_width, architecture.caption_layers)
        self.captioner = Captioner(*sizes) if architecture.caption_layers else None

    def tokens(self, seen: Tensor) -> Tensor:
        """`seen` is pixels for a model with an encoder, and else unit vectors of views."""
        return self.encoder(seen) if self.encoder else seen.float() * seen.shape[2] ** 0.5

    def prior(self, seen: Tensor, queries: Tensor) -> Tensor:
        """What is added to the decoder's logits."""
        return self.zero_shot(seen, queries) if self.zero_shot else queries.new_zeros(len(seen), len(queries))

    def forward(self, seen: Tensor, queries: Tensor) -> Tensor:
        return self.decoder(self.tokens(seen), queries) + self.prior(seen, queries)
