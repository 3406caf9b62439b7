"""Teachers with a map of class logits over the image: ReLabel's files, or a timm classifier (Yun et al., 2021)."""

import io

import torch
from torch import Tensor

from labelmill.errors import BadSample
from labelmill.models.shared.device import Pictures, Placement, to_batch
from labelmill.models.shared.pooling import cell_weights, pool, with_whole_image


class DenseClassifier:
    """A timm classifier with its head applied at every position."""

    def __init__(self, folder: str, placement: Placement) -> None:
        import timm

        model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        self.model = model.eval().to(placement.device, placement.dtype, memory_format=torch.channels_last)
        self.size: int = model.pretrained_cfg["input_size"][-1]

    @torch.no_grad()
    def __call__(self, images: Pictures) -> Tensor:
        """Logits [B, H, W, C]."""
        model, config = self.model, self.model.pretrained_cfg
        features = model.forward_features(to_batch(images, config["mean"], config["std"], next(model.parameters())))
        if features.ndim == 3:
            # Each patch token poses as a whole sequence, so the head reads it whichever token it pools.
            prefix = getattr(model, "num_prefix_tokens", 0)
            side = int((features.shape[1] - prefix) ** 0.5)
            grid = (len(images), side, side)
            cells = features[:, -side * side :].flatten(0, 1)[:, None].expand(-1, prefix + 1, -1)
        elif getattr(model, "output_fmt", "NCHW") == "NHWC":
            grid, cells = features.shape[:3], features.flatten(0, 2)[:, None, None]
        else:
            features = features.permute(0, 2, 3, 1)
            grid, cells = features.shape[:3], features.flatten(0, 2)[:, :, None, None]
        return model.forward_head(cells).unflatten(0, grid)


def read_relabel_map(data: bytes, classes: int) -> Tensor:
    """One of ReLabel's files, [2, K, H, W] of top logits and their classes, as logits [H, W, classes]."""
    try:
        logits, indices = torch.load(io.BytesIO(data), "cpu", weights_only=True).float().permute(0, 2, 3, 1)
        return logits.new_zeros(*logits.shape[:2], classes).scatter_(2, indices.long(), logits)
    except Exception:  # torch.load raises many kinds
        raise BadSample(f"its label map is not a tensor [2, K, H, W] over {classes} classes") from None


def pool_map(logits: Tensor, coverages: Tensor) -> Tensor:
    """Log-probabilities of the whole image, then of each mask. logits: [..., H, W, C]; returns [..., 1 + R, C]."""
    weights = cell_weights(with_whole_image(coverages), logits.shape[-3], logits.shape[-2], "linear")
    return pool(weights, logits.flatten(-3, -2)).log_softmax(-1)
