"""Jobs that replace damaged models, by training their recorded trials again."""

from collections.abc import Callable

from methods.core.plan import Outcome
from sweep.planning.plan import Plan
from sweep.results.ledger import FORMAT, Ledger
from sweep.tuning.fixed_jobs import FixedJobs
from sweep.tuning.jobs import Job, saved_model


class Rebuilding(FixedJobs):
    """On a CPU the model is the one that was lost. On a GPU it may differ, so it is always scored again."""

    def __init__(self, plan: Plan, ledger: Ledger, methods: list[str], say: Callable[[str], None]) -> None:
        super().__init__(plan, ledger, say)
        self._waiting = [self._job(method) for method in methods]

    def next_job(self, method: str) -> Job:
        job = super().next_job(method)
        self._say(f"The model of {method} is damaged or missing, so trial {job.number} is trained again.")
        return job

    def finish(self, job: Job, outcome: Outcome) -> None:
        if not outcome.models:
            self._say(f"{job} failed this time: {outcome.error}")
            return
        # An earlier release's trial may train to another model, which must not be ranked by the lost one.
        is_another = self._ledger.best_of(job.method).format < FORMAT
        scores = {"val": outcome.val} if is_another else {}
        self._ledger.append("rebuilt", method=job.method, trial=job.number, **scores)
        saved_model(self._plan, job, outcome).write(self._ledger.folder / job.method / "model")
