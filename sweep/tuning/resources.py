"""What a trial asks for, and how many trials a cluster holds. This module needs no Ray."""

import math
from dataclasses import dataclass

from sweep.common.errors import InputError
from sweep.planning.options import LaunchOptions

# Small networks leave a GPU mostly idle, but each process costs it about half a gigabyte.
_TRIALS_PER_GPU = 4


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Request:
    """For each of a trial's `workers`."""

    cpus: float
    gpus: float
    workers: int

    def slots(self, nodes: list[Node]) -> int:
        """The trials that can run at once."""
        fits = (
            min(node.cpus / self.cpus, node.gpus / self.gpus if self.gpus else math.inf) for node in nodes
        )
        return sum(math.floor(count + 1e-9) for count in fits) // self.workers

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"


def _default_gpus(nodes: list[Node], cpus: float, workers: int) -> float:
    trials_per_gpu = [node.cpus / cpus / node.gpus for node in nodes if node.gpus >= 1 and node.cpus >= cpus]
    if not trials_per_gpu:
        return 0
    if workers > 1:
        return 1
    # No finer than the CPUs allow: Ray fills one GPU before the next, which would leave some idle.
    sharing = min(max(math.floor(min(trials_per_gpu)), 1), _TRIALS_PER_GPU)
    return math.floor(100 / sharing) / 100


def make_request(options: LaunchOptions, possible: list[Node]) -> Request:
    """`possible` holds the nodes that the cluster has or can add."""
    cpus, gpus, workers = options.cpus_per_trial, options.gpus_per_trial, options.workers_per_trial
    request = Request(cpus, _default_gpus(possible, cpus, workers) if gpus is None else gpus, workers)
    if request.slots(possible) == 0:
        largest = max(
            possible, key=lambda node: (node.gpus, node.cpus) if request.gpus else (node.cpus, node.gpus)
        )
        raise InputError(
            f"A trial asks for {request}, which this cluster can never give: the largest of its "
            f"{len(possible)} node(s) has {largest.cpus:g} CPU and {largest.gpus:g} GPU. "
            "Lower --cpus-per-trial, --gpus-per-trial or --workers-per-trial, or add nodes."
        )
    return request
