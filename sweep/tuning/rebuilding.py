"""Jobs that replace damaged models, by training their recorded trials again."""

from collections import Counter
from collections.abc import Callable

from methods.core.plan import Outcome
from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger
from sweep.tuning.jobs import Job, saved_model, trial_plan


class Rebuilding:
    """On a CPU the model is the one that was lost. On a GPU it may differ, so it is always scored again."""

    def __init__(self, plan: Plan, ledger: Ledger, methods: list[str], say: Callable[[str], None]) -> None:
        self._plan, self._ledger, self._say = plan, ledger, say
        self._waiting = list(methods)

    def ready(self) -> dict[str, int]:
        return Counter(self._waiting)

    def use_slots(self, slots: int) -> int:
        return slots

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        return {}

    def next_job(self, method: str) -> Job:
        self._waiting.remove(method)
        best = self._ledger.methods[method].best
        assert best is not None
        self._say(f"The model of {method} is damaged or missing, so trial {best.number} is trained again.")
        return Job(method, best.number, best.config, trial_plan(self._plan, method, best.seed))

    def finish(self, job: Job, outcome: Outcome) -> None:
        if not outcome.models:
            self._say(f"{job} failed this time: {outcome.error}")
            return
        self._ledger.append("rebuilt", method=job.method, trial=job.number)
        saved_model(self._plan, job, outcome).write(self._ledger.folder / job.method / "model")
