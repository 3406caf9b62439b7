"""Re-parameterisation: for a fixed vocabulary, the texts and the BatchNorms become part of the weights."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from labelmill.models.yolo_world.blocks import Conv, cells
from labelmill.models.yolo_world.network import Contrast, Outputs, YoloWorld


class _Constant(nn.Module):
    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value)

    def forward(self, texts: Tensor) -> Tensor:
        return self.value


class _FoldedClassHead(nn.Module):
    """The last convolution, the norm and the texts as one matrix. The length that v1 divides by is not linear."""

    def __init__(self, contrast: Contrast, texts: Tensor) -> None:
        super().__init__()
        embed = contrast.embed if contrast.norm is None else fuse_conv_bn_eval(contrast.embed, contrast.norm)
        assert embed.bias is not None
        affine = torch.cat([embed.weight.flatten(1), embed.bias[:, None]], 1)
        self.scores = _linear(F.normalize(texts) * contrast.logit_scale.exp() @ affine)
        # The embedding is as long as its image under the triangular factor, which is far narrower.
        self.length = _linear(torch.linalg.qr(affine.double()).R.float()) if contrast.norm is None else None
        self.bias = contrast.bias
        if self.length is None:
            self.scores.bias.add_(contrast.bias)

    def forward(self, x: Tensor, texts: Tensor) -> Tensor:
        points = cells(x)
        if self.length is None:
            return self.scores(points)
        return self.scores(points) / self.length(points).norm(dim=2, keepdim=True).clamp(min=1e-12) + self.bias


def _linear(affine: Tensor) -> nn.Linear:
    layer = nn.Linear(affine.shape[1] - 1, len(affine))
    layer.weight, layer.bias = (nn.Parameter(part.contiguous()) for part in (affine[:, :-1], affine[:, -1]))
    return layer


class Folded(nn.Module):
    @torch.no_grad()
    def __init__(self, model: YoloWorld, texts: Tensor, scored: int | None = None) -> None:
        """texts: unit vectors [C, D]. The neck sees them all, and the first `scored` get scores."""
        super().__init__()
        self.model = model = deepcopy(model).eval()
        self.texts = nn.Parameter(texts[None, : None if model.neck.pooling is not None else 0])
        for module in model.modules():
            if isinstance(module, Conv):
                module.conv, module.bn = fuse_conv_bn_eval(module.conv, module.bn), nn.Identity()  # type: ignore[arg-type]
        # After Image-Pooling Attention, the texts depend on the image.
        layer: Any
        for layer in model.neck.layers[: 2 if model.neck.pooling is not None else None]:
            if (guide := layer.gate.guide) is not None:
                layer.gate.guide = _Constant(guide(texts[None]))
        model.contrasts = nn.ModuleList(_FoldedClassHead(contrast, texts[:scored]) for contrast in model.contrasts)  # type: ignore[arg-type]
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Outputs:
        return self.model(images, self.texts)

    def for_speed(self, dtype: torch.dtype) -> "Folded":
        return self.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
