"""The cluster as the sweep sees it: its nodes, what they can run, and the wait for the first of them."""

import time
from collections import Counter
from collections.abc import Callable

from sweep.common.errors import InputError, SweepError
from sweep.planning.plan import Plan
from sweep.tuning import cluster, ray_workarounds
from sweep.tuning.demand import Demand
from sweep.tuning.resources import Needs, Node, Request, describe_nodes

_WAIT_NOTICE_SECONDS = 30
_SMALLER_REQUEST = "Lower --cpus-per-trial, --gpus-per-trial or --workers-per-trial"


class Capacity:
    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan, self._say = plan, say
        self.needs = Needs(plan.options, trains_on_images=plan.dataset.images is not None)
        self.nodes: list[Node] = []
        self.demand = Demand()
        self._is_private = ray_workarounds.started_by_this_process()
        self._announced = 0
        self._idle_since = self._next_notice = time.monotonic()
        self._has_worked = False

    @property
    def slots(self) -> int:
        """The trials that can run at once, of the method that needs most."""
        slots = min(self.needs.slots(method, self.nodes) for method in self._plan.spaces)
        return min(slots, self._plan.options.max_concurrent or slots)

    def refresh(self) -> bool:
        """Look at the nodes again. It says whether one has gone."""
        before, self.nodes = self.nodes, cluster.live_nodes()
        if set(before) == set(self.nodes):
            return False
        plan = self._plan
        shares_files = plan.options.workers_per_trial > 1 or plan.dataset.images is not None
        if shares_files and not plan.options.storage and len({node.host for node in self.nodes}) > 1:
            raise InputError(
                "On several machines, images and --workers-per-trial need --storage: "
                "a folder or URI that they share."
            )
        if self._is_private and not self.slots:
            raise InputError(
                f"A trial asks for {self._unmet()}, which this machine can never give: it is "
                f"{describe_nodes(self.nodes)}. {_SMALLER_REQUEST}, or join a cluster with --address."
            )
        return bool(set(before) - set(self.nodes))

    def _unmet(self) -> Request:
        neediest = min(self._plan.spaces, key=lambda method: self.needs.slots(method, self.nodes))
        return self.needs.least(neediest, self.nodes)

    def announce(self, most_wanted: int) -> None:
        """Say how many trials run at once, whenever that changes."""
        at_once = min(self.slots, most_wanted)
        if at_once and at_once != self._announced:
            firsts = (self.needs.choices(name, self.nodes, [], at_once)[0] for name in self._plan.spaces)
            takes = ", or ".join(dict.fromkeys(map(str, firsts)))
            self._say(
                f"Running up to {at_once} at once: a trial takes {takes}, "
                f"and Ray has {len(self.nodes)} node(s)."
            )
        self._announced = at_once

    def ask_for(self, waiting: Counter[str]) -> None:
        """Ask the cluster to grow by these trials of each method."""
        if self._is_private:
            return
        wanted: Counter[Request] = Counter()
        for method, count in waiting.items():
            least = self.needs.least(method, self.nodes)
            wanted[least] += count
            # Ray does not tell which nodes it could add. One request finds out whether they have GPUs.
            if not least.gpus and self.needs.can_use_gpu(method):
                wanted[self.needs.on_gpu(method)] = 1
        self.demand.ask_for(wanted)

    def note_work(self) -> None:
        self._idle_since = self._next_notice = time.monotonic()
        self._has_worked = True

    def note_wait(self) -> None:
        """No trial has a worker. Say so now and then, and give up when --wait-for-nodes has passed."""
        now, options = time.monotonic(), self._plan.options
        waited = now - self._idle_since
        # Nodes that other jobs keep busy are waited for without end, unless the user set a limit.
        is_limited = not self.slots or ("wait_for_nodes" in options.given() and not self._has_worked)
        if is_limited and not self._is_private and waited > self._plan.wait_for_nodes:
            too_small = not self.slots and not self._has_worked and any(node.cpus for node in self.nodes)
            raise (InputError if too_small else SweepError)(
                f"No worker came within {options.wait_for_nodes}. A trial asks for {self._unmet()}, and the "
                f"cluster has {describe_nodes(self.nodes)}{', in use by other jobs' if self.slots else ''}. "
                f"{_SMALLER_REQUEST}, add nodes, or give a longer --wait-for-nodes. The same command resumes."
            )
        if now >= self._next_notice and (not self.slots or waited > _WAIT_NOTICE_SECONDS):
            self._next_notice = now + _WAIT_NOTICE_SECONDS
            if self.slots:
                self._say(f"Waiting for {self._unmet()} to become free, or for a worker to start.")
            else:
                self._say(
                    f"Waiting for the cluster to add nodes, for up to {options.wait_for_nodes}: "
                    f"a trial takes {self._unmet()}, and it has {describe_nodes(self.nodes)}."
                )
