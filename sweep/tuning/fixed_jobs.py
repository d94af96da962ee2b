"""What every `JobSource` that trains chosen configurations again shares."""

from collections import Counter
from collections.abc import Callable

from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger
from sweep.tuning.jobs import Job, trial_plan


class FixedJobs:
    """A list of jobs, none of which is pruned. A subclass fills `_waiting`, and gives `finish`."""

    def __init__(self, plan: Plan, ledger: Ledger, say: Callable[[str], None]) -> None:
        self._plan, self._ledger, self._say = plan, ledger, say
        self._waiting: list[Job] = []

    def _job(self, method: str, seed: int | None = None) -> Job:
        best = self._ledger.best_of(method)
        plan = trial_plan(self._plan, method, best.seed if seed is None else seed)
        return Job(method, best.number, best.config, plan)

    def ready(self) -> dict[str, int]:
        return Counter(job.method for job in self._waiting)

    def use_slots(self, slots: int) -> int:
        return slots

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        return {}

    def next_job(self, method: str) -> Job:
        job = next(job for job in self._waiting if job.method == method)
        self._waiting.remove(job)
        return job
