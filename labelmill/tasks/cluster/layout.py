"""How many actors a cluster should hold, and what each of them gets."""

import math
from typing import NamedTuple

_GB_PER_CPU_ACTOR = 3


class Layout(NamedTuple):
    actors: int
    cpus: float  # per actor
    gpus: float


def lay_out(nodes: list[dict[str, float]], wanted: int | None) -> Layout:
    """One actor per GPU, with an equal share of its node's CPUs to decode for it. Without GPUs, a few per node."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    if with_gpus:
        gpus = int(sum(node["GPU"] for node in with_gpus))
        sharing = math.ceil((wanted or gpus) / gpus)
        cpus = min(node.get("CPU", 0) / node["GPU"] for node in with_gpus) / sharing
        return Layout(wanted or gpus, _whole(cpus), _whole(1 / sharing))
    with_cpus = [node for node in nodes if node.get("CPU")] or [{"CPU": 4}]  # an autoscaler may add such nodes
    if wanted:
        per_node = math.ceil(wanted / len(with_cpus))
        return Layout(wanted, _whole(min(node["CPU"] for node in with_cpus) / per_node), 0)
    # Several narrow actors beat one wide one, but each holds its own copy of the models.
    cpus = min(max(1, min(4, node["CPU"] // 2)) for node in with_cpus)
    fitting = (min(node["CPU"] // cpus, node.get("memory", 1e15) // (_GB_PER_CPU_ACTOR << 30)) for node in with_cpus)
    return Layout(int(sum(max(1, count) for count in fitting)), cpus, 0)


def one_per_cpu(nodes: list[dict[str, float]]) -> Layout:
    """The layout for a stage that reads no image: one small actor per CPU."""
    return Layout(int(sum(min(node.get("CPU", 0), node.get("memory", 1e15) // (1 << 30)) for node in nodes)), 1, 0)


def _whole(fraction: float) -> float:
    """Round a resource down to what Ray takes: a whole number, or a fraction below one."""
    return int(fraction) if fraction >= 1 else int(fraction * 1000) / 1000
