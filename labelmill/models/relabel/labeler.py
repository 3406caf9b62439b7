"""The fitted part of relabelling, and its file: the probe, the MLP, and the MLP's weight beside the teacher."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from labelmill.models.relabel.evidence import Evidence, blend, calibrated, log_odds, name_masks
from labelmill.models.relabel.heads import Heads
from labelmill.models.shared.calibration import Logistic
from labelmill.models.shared.saving import to_bytes


@dataclass
class Labeler:
    probe: Heads | None = None
    mlp: Heads | None = None
    trust: float = 0.0  # the MLP's weight beside the teacher
    # "known": bool [C], the classes that the MLP was trained on. "prototypes": [folds, C, D], the mean direction of
    # each class's masks. "likeness": [C], the usual cosine of a class's best mask to its prototype.
    statistics: dict[str, Tensor] = field(default_factory=dict)

    def judge(self, features: Tensor, fold: int, teacher: Tensor | None) -> Tensor:
        """Log-probabilities [1 + R, C] from the pooled features of an image and its masks, and an outside teacher's."""
        if teacher is None:
            assert self.probe is not None
            teacher = self.probe.held_out(features, fold).cpu()
        if self.mlp is None:
            return teacher
        labeler = self.mlp.held_out(features, fold).cpu()
        return labeler if self.trust == 1 else blend(teacher, labeler, self.statistics["known"], self.trust)

    def likeness(self, features: Tensor, fold: int) -> Tensor:
        prototypes = self.statistics["prototypes"]
        return F.normalize(features.float()) @ prototypes[fold % len(prototypes)].T

    def evidence(self, judged: Tensor, features: Tensor, fold: int, scorer: Sequence[Tensor] | None) -> Evidence:
        odds = log_odds(judged)
        nothing = torch.zeros_like(odds[1:])
        unlikeness = nothing
        if self.probe is not None:
            unlikeness = (self.likeness(features[1:], fold) - self.statistics["likeness"]).clamp(max=0)
        scorer_on_mask, scorer_on_part = scorer or (nothing, nothing)
        return Evidence(odds[1:], odds[:1].expand_as(nothing), scorer_on_mask, scorer_on_part, unlikeness)

    def name(self, evidence: Evidence, original: int, weights: Logistic) -> tuple[list[int], list[float], Tensor]:
        """Each mask's class; the calibrated probability that this class is in the image; and that of every class."""
        scores = calibrated(evidence, weights)
        names = name_masks(scores, evidence, original)
        return names, scores[range(len(names)), names].tolist(), scores.amax(0)

    def to_bytes(self, metadata: dict[str, Any]) -> bytes:
        tensors = {f"statistics/{name}": tensor for name, tensor in self.statistics.items()}
        for part, heads in (("probe", self.probe), ("mlp", self.mlp)):
            tensors |= {f"{part}/{name}": tensor for name, tensor in (heads.state_dict() if heads else {}).items()}
        tensors["statistics/trust"] = torch.tensor(self.trust)
        return to_bytes(tensors, metadata)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Labeler":
        parts: dict[str, dict[str, Tensor]] = {}
        for path, tensor in safetensors.torch.load(data).items():
            part, _, name = path.partition("/")
            parts.setdefault(part, {})[name] = tensor
        probe, mlp = (Heads.from_state(parts[part]) if part in parts else None for part in ("probe", "mlp"))
        return cls(probe, mlp, parts["statistics"].pop("trust").item(), parts["statistics"])
