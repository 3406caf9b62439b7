"""The processes that train one model together. Without a process group, there is one."""

from typing import Any

from torch import Tensor, distributed


def rank_and_count() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def mean_over_workers(value: Tensor) -> Tensor:
    """A value's mean over the workers, so that their number does not change a loss that is divided by it."""
    if not distributed.is_initialized():
        return value.detach()
    total = value.detach().clone()
    distributed.all_reduce(total)
    return total / distributed.get_world_size()


def gathered[T](items: list[T]) -> list[T]:
    """Every worker's items, on every worker."""
    if not distributed.is_initialized():
        return items
    parts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(parts, items)
    return [item for part in parts for item in part]
