"""BERT's post-norm layers, in plain torch."""

from torch import Tensor, nn
from torch.nn import functional as F

DROPOUT = 0.1


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-12)


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = nn.Linear(context_width, width), nn.Linear(context_width, width)
        self.norm = layer_norm(width)

    def forward(
        self, x: Tensor, context: Tensor, heads: int, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """x: [B or 1, N, width]; context: [B, M, context_width]; mask: bool [B, M] of what may be seen."""
        parts = (self.query(x).expand(len(context), -1, -1), self.key(context), self.value(context))
        query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
        seen, dropout = None if mask is None else mask[:, None, None], DROPOUT * self.training
        attended = F.scaled_dot_product_attention(query, key, value, seen, dropout, causal).transpose(1, 2).flatten(2)
        return self.norm(x + F.dropout(self.out(attended), DROPOUT, self.training))


class CrossLayer(nn.Module):
    """Cross-attention, then the feed-forward network. No token sees another."""

    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.cross = Attention(width, context_width)
        self.expand, self.shrink = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm = layer_norm(width)

    def forward(self, x: Tensor, context: Tensor, heads: int) -> Tensor:
        x = self.cross(x, context, heads)
        return self.norm(x + F.dropout(self.shrink(F.gelu(self.expand(x))), DROPOUT, self.training))


def initialise(module: nn.Module) -> None:
    """Initialise weights with BERT's deviation of 0.02 at BERT's width, and a larger one for a narrower layer."""
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=0.02 * max(1, 768 / module.weight.shape[1]) ** 0.5)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)
