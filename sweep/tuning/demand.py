"""Asking an autoscaler for nodes.

Placement groups that cannot be placed are demand that it acts on. Unlike `request_resources`, they are this
sweep's own: they leave other jobs' requests alone, and Ray drops them if the driver is killed.
"""

from collections import Counter, defaultdict
from typing import Any

from ray.util import placement_group, remove_placement_group

from sweep.tuning.resources import Request

# A larger cluster grows in several steps.
_MOST_OF_A_KIND = 256


class Demand:
    def __init__(self) -> None:
        self._groups: dict[Request, list[Any]] = defaultdict(list)

    def ask_for(self, wanted: Counter[Request]) -> None:
        """Room for these trials, beyond those that run, in place of what was asked for before."""
        for request in wanted.keys() | self._groups.keys():
            groups, count = self._groups[request], min(wanted[request], _MOST_OF_A_KIND)
            while len(groups) > count:
                remove_placement_group(groups.pop())
            while len(groups) < count:
                groups.append(placement_group([request.bundle] * request.workers))

    def withdraw(self) -> None:
        self.ask_for(Counter())
