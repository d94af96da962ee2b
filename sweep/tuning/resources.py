"""What a trial asks for, and which trials a cluster holds. This module needs no Ray."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from sweep.common.catalog import find_method
from sweep.planning.options import LaunchOptions

# Small networks leave a GPU mostly idle, but each process costs it about half a gigabyte.
_TRIALS_PER_GPU = 4


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    id: str = ""
    host: str = ""


@dataclass(frozen=True)
class Request:
    """For each of a trial's `workers`, on any node but those whose ids are in `avoid`."""

    cpus: float
    gpus: float
    workers: int = 1
    avoid: tuple[str, ...] = ()

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def workers_on(self, node: Node) -> int:
        if node.id in self.avoid:
            return 0
        by_gpus = node.gpus / self.gpus if self.gpus else math.inf
        return math.floor(min(node.cpus / self.cpus, by_gpus) + 1e-9)

    def slots(self, nodes: list[Node]) -> int:
        """The trials that can run at once."""
        return sum(map(self.workers_on, nodes)) // self.workers

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"


def fit_together(requests: Iterable[Request], nodes: list[Node]) -> bool:
    """By first fit, with the choosiest requests first."""
    free = list(nodes)
    counts = Counter(requests)
    for request in sorted(counts, key=lambda request: (request.gpus, len(request.avoid)), reverse=True):
        left = counts[request] * request.workers
        for position, node in enumerate(free):
            placed = min(left, request.workers_on(node))
            if placed:
                cpus, gpus = node.cpus - placed * request.cpus, node.gpus - placed * request.gpus
                free[position] = replace(node, cpus=cpus, gpus=gpus)
                left -= placed
        if left:
            return False
    return True


def describe_nodes(nodes: list[Node]) -> str:
    kinds = Counter((node.cpus, node.gpus) for node in nodes).most_common()
    return ", ".join(f"{count} node(s) with {cpus:g} CPU and {gpus:g} GPU" for (cpus, gpus), count in kinds)


def _gpu_shares(nodes: list[Node], cpus: float, trials: int) -> Counter[float]:
    """The shares that spread `trials` over all the GPUs before any is shared.

    Ray fills one GPU before the next, so a trial's share is the only way to place it.
    """
    capacities = []
    for node in nodes:
        gpus, cpu_slots = int(node.gpus), Request(cpus, 0).workers_on(node)
        capacities += [min(len(range(gpu, cpu_slots, gpus)), _TRIALS_PER_GPU) for gpu in range(gpus)]
    places = [gpu for turn in range(_TRIALS_PER_GPU) for gpu, most in enumerate(capacities) if most > turn]
    sharing = Counter(places[:trials])
    return Counter(math.floor(100 / sharing[gpu]) / 100 for gpu in places[:trials])


class Needs:
    """What each method's trials take, by the user's flags or else by their need."""

    def __init__(self, options: LaunchOptions, trains_on_images: bool) -> None:
        self._options, self._trains_on_images = options, trains_on_images

    def can_use_gpu(self, method: str) -> bool:
        return find_method(method, self._options.plugin).uses_gpu and self._options.gpus_per_trial != 0

    def _workers(self, method: str) -> int:
        return self._options.workers_per_trial if find_method(method, self._options.plugin).shardable else 1

    def _gpu_node_ids(self, nodes: list[Node]) -> tuple[str, ...]:
        one_gpu = Request(self._options.cpus_per_trial, 1)
        return tuple(sorted(node.id for node in nodes if one_gpu.workers_on(node)))

    def _is_small(self, method: str) -> bool:
        """A network on a table, which may share a GPU, and does well on a CPU too."""
        chosen = self._options.gpus_per_trial is not None
        return not (chosen or self._trains_on_images or self._workers(method) > 1)

    def on_gpu(self, method: str) -> Request:
        """The least of a GPU that one of the method's trials is given."""
        gpus = 1 / _TRIALS_PER_GPU if self._is_small(method) else self._options.gpus_per_trial or 1
        return Request(self._options.cpus_per_trial, gpus, self._workers(method))

    def least(self, method: str, nodes: list[Node]) -> Request:
        """What a cluster of such nodes must add for one more of the method's trials."""
        if self.can_use_gpu(method) and (self._options.gpus_per_trial or self._gpu_node_ids(nodes)):
            return self.on_gpu(method)
        return Request(self._options.cpus_per_trial, 0, self._workers(method))

    def slots(self, method: str, nodes: list[Node]) -> int:
        """The method's trials that the nodes could run at once."""
        least = self.least(method, nodes)
        if least.gpus and self._is_small(method):
            return least.slots(nodes) + replace(least, gpus=0, avoid=self._gpu_node_ids(nodes)).slots(nodes)
        return least.slots(nodes)

    def choices(self, method: str, nodes: list[Node], held: list[Request], gpu_trials: int) -> list[Request]:
        """What one more trial could take, best first, if there is room.

        Args:
            held: What the trials that are running have.
            gpu_trials: How many trials that can use a GPU want to run now, with those that are running.
        """
        least = self.least(method, nodes)
        on_cpu_node = replace(least, gpus=0, avoid=self._gpu_node_ids(nodes))
        if not least.gpus:
            # A GPU node's CPUs are kept for the trials that use its GPUs, while others are free.
            return [on_cpu_node, least]
        if not self._is_small(method):
            return [least]
        shares = _gpu_shares(nodes, least.cpus, gpu_trials) - Counter(request.gpus for request in held)
        return [*(replace(least, gpus=share) for share in sorted(shares, reverse=True)), on_cpu_node]
