"""YOLO-World (Cheng et al., 2024): a backbone, RepVL-PAN, and a head that scores every point against every text."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labelmill.models.shared.pretrained import Normalise, build_timm
from labelmill.models.yolo_world.blocks import Conv, CspLayer, Gate, ImagePooling, PyramidPooling, batch_norm, cells

STRIDES = (8, 16, 32)
BINS = 16  # of the distribution over each side's distance, in strides
_PROTOTYPES = 32
# The channels of the stem and the four stages, and the repeats of the first stage.
SIZES = {
    "N": ((16, 32, 64, 128, 256), 1),
    "S": ((32, 64, 128, 256, 512), 1),
    "M": ((48, 96, 192, 384, 576), 2),
    "L": ((64, 128, 256, 512, 512), 3),
    "X": ((80, 160, 320, 640, 640), 3),
}


@dataclass(frozen=True)
class YoloArchitecture:
    size: str = "S"
    version: str = "v2"
    text_width: int = 512
    fusion: bool = True
    masks: bool = False
    backbone: dict[str, Any] | None = None  # a timm model in Darknet's place: its architecture, mean and std


class Outputs(NamedTuple):
    logits: Tensor  # [B, P, C] over the points of all three levels
    sides: Tensor  # [B, P, 4, BINS]: logits of the distances to the left, top, right and bottom
    coefficients: Tensor | None = None  # [B, P, 32]
    prototypes: Tensor | None = None  # [B, 32, H / 4, W / 4]


class Darknet(nn.Module):
    def __init__(self, widths: tuple[int, ...], repeats: int) -> None:
        super().__init__()
        self.channels = list(widths[2:])
        self.stem = Conv(3, widths[0], 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(Conv(inputs, outputs, 3, 2), CspLayer(outputs, outputs, repeats * factor))
            for inputs, outputs, factor in zip(widths, widths[1:], (1, 2, 2, 1))
        )
        self.pyramid = PyramidPooling(widths[-1])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [maps[2], maps[3], self.pyramid(maps[4])]


class TimmBackbone(nn.Module):
    def __init__(self, described: dict[str, Any], folder: str | None) -> None:
        super().__init__()
        self.body = build_timm(described, folder, features_only=True, out_indices=(-3, -2, -1))
        self.channels: list[int] = self.body.feature_info.channels()
        self.strides = tuple(self.body.feature_info.reduction())
        self.normalise = Normalise(described, white=1)

    def freeze_early_layers(self) -> None:
        """Freeze the layers before the neck's first map. They know edges already, and cost most to train."""
        last = self.body.feature_info.module_name(0).replace(".", "_")
        for name, layer in self.body.named_children():
            layer.requires_grad_(False)
            if name == last:
                break

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body(self.normalise(images))


class Neck(nn.Module):
    def __init__(
        self, inputs: list[int], widths: tuple[int, ...], repeats: int, architecture: YoloArchitecture
    ) -> None:
        super().__init__()
        (c3, c4, c5), (p3, p4, p5) = inputs, widths
        text_width = architecture.text_width if architecture.fusion else None
        sizes = ((c5 + c4, p4), (p4 + c3, p3), (p3 + p4, p4), (p4 + c5, p5))
        self.layers = nn.ModuleList(CspLayer(joined, out, repeats, Gate(out // 2, text_width)) for joined, out in sizes)
        self.down = nn.ModuleList(Conv(channels, channels, 3, 2) for channels in (p3, p4))
        self.pooling = ImagePooling([p3, p4, c5], text_width) if text_width and architecture.version == "v1" else None

    def forward(self, maps: list[Tensor], texts: Tensor) -> list[Tensor]:
        c3, c4, c5 = maps
        m4 = self.layers[0](torch.cat([F.interpolate(c5, scale_factor=2), c4], 1), texts)
        p3 = self.layers[1](torch.cat([F.interpolate(m4, scale_factor=2), c3], 1), texts)
        if self.pooling is not None:
            texts = self.pooling(texts, [p3, m4, c5])
        p4 = self.layers[2](torch.cat([self.down[0](p3), m4], 1), texts)
        return [p3, p4, self.layers[3](torch.cat([self.down[1](p4), c5], 1), texts)]


class Contrast(nn.Module):
    """Embeds each point, and compares it with the texts: after a BatchNorm in v2, by cosine in v1."""

    def __init__(self, hidden: int, architecture: YoloArchitecture, stride: int) -> None:
        super().__init__()
        v2 = architecture.version == "v2"
        self.embed = nn.Conv2d(hidden, architecture.text_width, 1)
        nn.init.zeros_(self.embed.bias)  # type: ignore[arg-type]
        self.norm = batch_norm(architecture.text_width) if v2 else None
        self.logit_scale = nn.Parameter(torch.tensor(-1.0 if v2 else -math.log(0.07)))
        self.bias = nn.Parameter(torch.tensor(math.log(5 / 80 / (640 / stride) ** 2)))

    def forward(self, x: Tensor, texts: Tensor) -> Tensor:
        embedded = self.embed(x)
        points = F.normalize(cells(embedded), dim=2) if self.norm is None else cells(self.norm(embedded))
        return points @ (F.normalize(texts, dim=2) * self.logit_scale.exp()).transpose(1, 2) + self.bias


def _branch(inputs: int, hidden: int, outputs: int | None = None) -> nn.Sequential:
    last = [nn.Conv2d(hidden, outputs, 1)] if outputs else []
    return nn.Sequential(Conv(inputs, hidden, 3), Conv(hidden, hidden, 3), *last)


class MaskHead(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.coefficients = nn.ModuleList(_branch(one, max(widths[0] // 4, 32), _PROTOTYPES) for one in widths)
        hidden = 256 if widths[0] > 64 else 64  # size N is for CPUs
        self.prototypes = nn.Sequential(
            Conv(widths[0], hidden, 3), nn.Upsample(scale_factor=2), Conv(hidden, hidden, 3), Conv(hidden, _PROTOTYPES)
        )

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        return torch.cat([cells(branch(x)) for branch, x in zip(self.coefficients, maps)], 1), self.prototypes(maps[0])


class YoloWorld(nn.Module):
    def __init__(self, architecture: YoloArchitecture, backbone_folder: str | None = None) -> None:
        """`backbone_folder` holds the weights that a timm backbone starts from."""
        super().__init__()
        self.architecture = architecture
        all_widths, repeats = SIZES[architecture.size]
        widths, timm = all_widths[2:], architecture.backbone
        self.backbone = TimmBackbone(timm, backbone_folder) if timm else Darknet(all_widths, repeats)
        self.neck = Neck(self.backbone.channels, widths, repeats, architecture)
        hidden = max(widths[0], 80)
        self.boxes = nn.ModuleList(_branch(one, max(64, widths[0] // 4), 4 * BINS) for one in widths)
        self.embeddings = nn.ModuleList(_branch(one, hidden) for one in widths)
        self.contrasts = nn.ModuleList(Contrast(hidden, architecture, stride) for stride in STRIDES)
        self.masks = MaskHead(widths) if architecture.masks else None
        for name, bias in self.boxes.named_parameters():
            if name.endswith(".2.bias"):
                nn.init.ones_(bias)

    @torch.no_grad()
    def start_from_priors(self) -> None:
        """Start with small boxes. The paper's are 15 strides wide, and hardly overlap a small object.

        These are about three wide, and their scores are neither as low nor as slow to move.
        """
        for name, parameter in self.named_parameters():
            if name.startswith("boxes.") and name.endswith(".2.bias"):
                parameter.copy_(-0.7 * (torch.arange(BINS) - 1).abs().repeat(4))
            elif re.fullmatch(r"contrasts\.\d\.bias", name):
                parameter.add_(2)
            elif name.endswith("logit_scale"):
                parameter.clamp_(min=0.3)

    def forward(self, images: Tensor, texts: Tensor) -> Outputs:
        """images: [B, 3, H, W] from 0 to 1, with sides that 32 divides; texts: unit vectors [B or 1, C, D]."""
        maps = self.neck(self.backbone(images), texts)
        logits = [contrast(embed(x), texts) for embed, contrast, x in zip(self.embeddings, self.contrasts, maps)]
        sides = torch.cat([cells(branch(x)) for branch, x in zip(self.boxes, maps)], 1).unflatten(2, (4, BINS))
        return Outputs(torch.cat(logits, 1), sides, *(self.masks(maps) if self.masks is not None else ()))


def grid_points(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The centre of each point's cell as x and y [P, 2], and its stride [P, 1]."""
    levels = []
    for stride in STRIDES:
        y, x = ((torch.arange(side // stride, device=device) + 0.5) * stride for side in (height, width))
        rows, columns = torch.meshgrid(y, x, indexing="ij")
        levels.append(torch.stack([columns, rows, torch.full_like(rows, stride)], 2).flatten(0, 1))
    points = torch.cat(levels)
    return points[:, :2], points[:, 2:]


def decode_boxes(sides: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """[..., 4, BINS] to pixel corners [..., 4]."""
    distances = (sides.float().softmax(-1) * torch.arange(BINS, device=sides.device)).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)
