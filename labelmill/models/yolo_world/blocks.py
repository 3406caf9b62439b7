"""The layers of YOLOv8, and the two by which YOLO-World mixes text into them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_HEAD_WIDTH = 32


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activated: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn: nn.Module = batch_norm(outputs)
        self.activated = activated

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return F.silu(x, inplace=not x.requires_grad) if self.activated else x


class Gate(nn.Module):
    """Max-sigmoid attention: each group of 32 channels is scaled by how well its best text matches there."""

    def __init__(self, channels: int, text_width: int | None) -> None:
        super().__init__()
        self.project = Conv(channels, channels, 3, activated=False)
        self.guide: nn.Module | None = nn.Linear(text_width, channels) if text_width else None
        self.bias = nn.Parameter(torch.zeros(channels // _HEAD_WIDTH)) if text_width else None

    def forward(self, x: Tensor, texts: Tensor) -> Tensor:
        """x: [B, channels, H, W]; texts: [B or 1, C, D]."""
        if self.guide is None or self.bias is None:
            return self.project(x)
        guides = self.guide(texts).unflatten(2, (-1, _HEAD_WIDTH)).permute(0, 2, 3, 1)  # [B, heads, 32, C]
        best = (_by_head(x).transpose(1, 2) @ guides).amax(3).transpose(1, 2)  # [B, HW, heads]
        gates = (best * _HEAD_WIDTH**-0.5 + self.bias).sigmoid().to(best.dtype)
        gated = _by_head(self.project(x)) * gates[..., None]
        return gated.flatten(2).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def cells(x: Tensor) -> Tensor:
    """[B, C, H, W] as [B, HW, C], which is no copy when channels are stored last."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def _by_head(x: Tensor) -> Tensor:
    return cells(x).unflatten(2, (-1, _HEAD_WIDTH))


class CspLayer(nn.Module):
    """YOLOv8's C2f. With a gate it is the T-CSPLayer, which has no residuals."""

    def __init__(self, inputs: int, outputs: int, repeats: int, gate: Gate | None = None) -> None:
        super().__init__()
        half = outputs // 2
        self.split = Conv(inputs, outputs)
        self.blocks = nn.ModuleList(nn.Sequential(Conv(half, half, 3), Conv(half, half, 3)) for _ in range(repeats))
        self.gate = gate
        self.merge = Conv((2 + repeats + (gate is not None)) * half, outputs)

    def forward(self, x: Tensor, texts: Tensor | None = None) -> Tensor:
        branches = [self.split(x)]
        last = branches[0].chunk(2, 1)[1].contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            last = block(last) + last if self.gate is None else block(last)
            branches.append(last)
        if self.gate is not None:
            branches.append(self.gate(last, texts))
        return self.merge(torch.cat(branches, 1))


class PyramidPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.split, self.merge = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.split(x)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
        return self.merge(torch.cat(maps, 1))


class ImagePooling(nn.Module):
    """Image-Pooling Attention: the texts attend to 27 tokens that sum the image up."""

    def __init__(self, levels: list[int], text_width: int, width: int = 256) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in levels)
        self.query, self.key, self.value = (
            nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width)) for inputs in (text_width, width, width)
        )
        self.proj = nn.Linear(width, text_width)

    def forward(self, texts: Tensor, maps: list[Tensor]) -> Tensor:
        tokens = torch.cat([_ninths(project(x)) for project, x in zip(self.projections, maps)], 1)
        parts = (self.query(texts).expand(tokens.shape[0], -1, -1), self.key(tokens), self.value(tokens))
        query, key, value = (part.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2) for part in parts)
        return texts + self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


def _ninths(x: Tensor) -> Tensor:
    """Adaptive max-pooling to 3 x 3, which ONNX lacks for sides that 3 does not divide. Returns [B, 9, C]."""
    down, across = ([slice(i * side // 3, ((i + 1) * side + 2) // 3) for i in range(3)] for side in x.shape[2:])
    return torch.stack([x[:, :, rows, columns].amax((2, 3)) for rows in down for columns in across], 1)
