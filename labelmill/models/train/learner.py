"""The training step that every model shares: mixed precision, DDP, clipping, the schedule, and the EMA."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from labelmill.models.shared.device import choose_placement
from labelmill.models.train.group import mean_over_workers
from labelmill.models.train.shared_norm import SharedBatchNorm


class Objective(nn.Module):
    """Maps a batch to named losses, which are summed. Those named with a leading underscore are only logged."""

    def rate_factor(self, name: str) -> float:
        """How much faster than the rest a parameter learns."""
        return 1.0


@dataclass(frozen=True)
class Optimisation:
    rate: float
    decay: float
    steps: int
    warm_up: int
    shape: Literal["linear", "cosine", "exponential"]
    final: float = 0.01  # the last step's share of the rate
    clip: float | None = None
    optimiser: Literal["adamw", "sgd"] = "adamw"
    shared_norms: bool = False  # whether BatchNorm sees the images of all workers
    ema_steps: float = 2000  # how soon the EMA stops following each step

    def rate_at(self, step: int) -> float:
        done = step / self.steps
        left = (1 + math.cos(math.pi * done)) / 2 if self.shape == "cosine" else 1 - done
        fraction = self.final**done if self.shape == "exponential" else self.final + (1 - self.final) * left
        return self.rate * fraction * min(1, (step + 1) / max(1, self.warm_up))


class Learner:
    def __init__(self, objective: Objective, plan: Optimisation, device: torch.device, precision: str = "auto") -> None:
        self.objective, self._plan, self._device = objective.to(device), plan, device
        for parameter in objective.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self.ema = deepcopy(objective).eval().requires_grad_(False)
        self._placement = choose_placement(precision, device)
        if (device.type, precision, self._placement.dtype) == ("cuda", "auto", torch.float32):
            self._placement = self._placement._replace(dtype=torch.float16)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._placement.dtype == torch.float16)
        self._learning = {name: one for name, one in objective.named_parameters() if one.requires_grad}
        self._optimiser = self._make_optimiser()
        self._forward = DistributedDataParallel(objective) if torch.distributed.is_initialized() else objective
        self.steps_done = 0
        # A norm that does not learn keeps its statistics too.
        for module in objective.train().modules():
            if isinstance(module, nn.BatchNorm2d) and not any(one.requires_grad for one in module.parameters()):
                module.eval()

    def _make_optimiser(self) -> torch.optim.Optimizer:
        """The optimiser, without weight decay for biases, norms and scales."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self._learning.items():
            key = self.objective.rate_factor(name), self._plan.decay * (parameter.ndim > 1)
            groups.setdefault(key, []).append(parameter)
        listed = [{"params": some, "factor": factor, "weight_decay": decay} for (factor, decay), some in groups.items()]
        if self._plan.optimiser == "sgd":
            return torch.optim.SGD(listed, momentum=0.937, nesterov=True, fused=True)
        return torch.optim.AdamW(listed, fused=True)

    def step(self, batch: Any) -> dict[str, Tensor]:
        """Take one step. Returns the losses as means over the workers; reading one waits for the device."""
        for group in self._optimiser.param_groups:
            group["lr"] = self._plan.rate_at(self.steps_done) * group["factor"]
        batch = tree_map_only(Tensor, lambda tensor: tensor.to(self._device, non_blocking=True), batch)
        with self._placement.autocast(), SharedBatchNorm() if self._plan.shared_norms else nullcontext():
            parts = self._forward(batch)
        losses: dict[str, Any] = {"loss": sum(value for name, value in parts.items() if not name.startswith("_"))}
        losses |= {name.lstrip("_"): value for name, value in parts.items()} if len(parts) > 1 else {}
        self._scaler.scale(losses["loss"]).backward()
        if self._plan.clip:
            self._scaler.unscale_(self._optimiser)
            nn.utils.clip_grad_norm_(self._learning.values(), self._plan.clip, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        self.steps_done += 1
        self._average()
        return dict(zip(losses, mean_over_workers(torch.stack([value.float() for value in losses.values()]))))

    def _changing(self, module: nn.Module) -> Iterator[tuple[str, Tensor]]:
        yield from ((name, one) for name, one in module.named_parameters() if name in self._learning)
        yield from ((name, one) for name, one in module.named_buffers() if "running_" in name)

    @torch.no_grad()
    def _average(self) -> None:
        fraction = 1e-4 + (1 - 1e-4) * math.exp(-self.steps_done / self._plan.ema_steps)
        slow, fast = ([tensor for _, tensor in self._changing(module)] for module in (self.ema, self.objective))
        torch._foreach_lerp_(slow, fast, fraction)

    def state(self) -> dict[str, Tensor]:
        """All that training has changed."""
        state = {"steps": torch.tensor(self.steps_done), "scale": torch.tensor(self._scaler.get_scale())}
        for kind, module in (("now", self.objective), ("averaged", self.ema)):
            state |= {f"{kind}/{name}": tensor for name, tensor in self._changing(module)}
        for name, parameter in self._learning.items():
            state |= {f"{kind}/{name}": value for kind, value in self._optimiser.state[parameter].items()}
        return state

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        self.steps_done = int(state["steps"])
        self._scaler = torch.amp.GradScaler(self._device.type, float(state["scale"]), enabled=self._scaler.is_enabled())
        for kind, module in (("now", self.objective), ("averaged", self.ema)):
            for name, tensor in self._changing(module):
                tensor.copy_(state[f"{kind}/{name}"])
        for key, value in state.items():
            kind, _, name = key.partition("/")
            if name and kind not in ("now", "averaged"):
                parameter = self._learning[name]
                # The fused optimisers read memory in order, so a moment must be laid out as its parameter is.
                laid_out = value.to(self._device) if kind == "step" else torch.empty_like(parameter).copy_(value)
                self._optimiser.state[parameter][kind] = laid_out
