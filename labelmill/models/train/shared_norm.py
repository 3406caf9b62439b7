"""BatchNorm over the whole batch of all workers. Unlike torch's SyncBatchNorm, it needs no GPU and no new modules."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class SharedBatchNorm(TorchFunctionMode):
    """Within it, every BatchNorm that is training takes its statistics from all workers."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return (_batch_norm if function is F.batch_norm else function)(*arguments, **options or {})


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverWorkers.forward(context, gradient)


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `F.batch_norm`. x: [B, C, ...]."""
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    exact = x.float()
    # In float64, because the variance is then found as a difference.
    variance, mean = (one.double() for one in torch.var_mean(exact, [0, *range(2, x.ndim)], correction=0))
    own = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (x.numel() // x.shape[1])
    count, total, squares = _SumOverWorkers.apply(own)
    mean = total / count
    variance = squares / count - mean**2
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().to(running_var), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    per_channel = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(shift.float().view(per_channel), exact, scale.float().view(per_channel)).to(x.dtype)
