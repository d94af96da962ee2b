"""--repeats and --refit: jobs that train the chosen configurations again."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from methods.core.plan import Outcome
from sweep.common.files import move_files
from sweep.models.saved_model import SavedModel
from sweep.planning.plan import Plan
from sweep.results.calibrating import calibrate_refit, with_conformal
from sweep.results.damage import has_whole_refit
from sweep.results.ledger import STACK, Ledger, Trial
from sweep.results.row_scores import write_row_scores
from sweep.results.scoring import score_model
from sweep.tuning.jobs import Job, saved_model, trial_plan

REFIT = "refit"
# Far from the trials' seeds, which count up from the first.
_REPEAT_SEED_OFFSET = 100_000


def _epochs_to_best(trial: Trial) -> int:
    """A refit has no held-out rows to stop it, so it trains as long as the trial took to its best epoch."""
    curve = next((points for key, points in trial.curves.items() if key.startswith("val_")), None)
    if not curve:
        return max(1, trial.epochs)
    unvalidated_epochs_after = trial.epochs - curve[-1][0]
    return min(curve, key=lambda point: point[1])[0] + unvalidated_epochs_after


class Retraining:
    def __init__(self, plan: Plan, ledger: Ledger, say: Callable[[str], None]) -> None:
        self._plan, self._ledger, self._say = plan, ledger, say
        self._refitted: dict[str, SavedModel] = {}
        self._weights = self._winner_weights() if plan.options.refit else {}
        self._waiting = [self._job(name, refit=True) for name in self._weights] + self._repeats()

    def _winner_weights(self) -> dict[str, float]:
        """The methods in the winner, with their weights; none if its refit stands already."""
        ledger = self._ledger
        weights: dict[str, float] = {}
        refit = ledger.current_refit()
        if ledger.ranking() and not (refit and refit["scores"] and has_whole_refit(ledger)):
            for part in SavedModel.read(ledger.folder / ledger.ranking()[0] / "model").parts:
                weights[part.method] = weights.get(part.method, 0.0) + part.weight
        return weights

    def _repeats(self) -> list[Job]:
        jobs = []
        for name in self._ledger.ranking():
            done = {item["seed"] for item in self._ledger.methods[name].retrained if item["kind"] == "repeat"}
            first = self._plan.first_seed + _REPEAT_SEED_OFFSET
            seeds = range(first, first + (self._plan.options.repeats or 0))
            jobs += [self._job(name, seed=seed) for seed in seeds if seed not in done and name != STACK]
        return jobs

    def _job(self, method: str, seed: int | None = None, refit: bool = False) -> Job:
        best = self._ledger.methods[method].best
        assert best is not None
        changes = {"refit": True, "early_stopping": False, "epochs": _epochs_to_best(best)} if refit else {}
        return Job(
            method,
            best.number,
            best.config,
            trial_plan(self._plan, method, best.seed if seed is None else seed, **changes),
        )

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

    def finish(self, job: Job, outcome: Outcome) -> None:
        what = "refit" if job.plan.refit else f"repeat with seed {job.plan.seed}"
        self._say(f"{job.method} {what}: {f'failed: {outcome.error}' if outcome.error else 'done'}")
        if job.plan.refit:
            self._finish_refit(job, outcome)
            return
        scores = None
        if outcome.models:
            dataset = self._plan.dataset
            model = with_conformal(saved_model(self._plan, job, outcome), dataset)
            _, scores = score_model(model, dataset, self._plan.abstain_above)
        self._record("repeat", job.method, job.plan.seed, scores, outcome.error)

    def _finish_refit(self, job: Job, outcome: Outcome) -> None:
        winner, dataset = self._ledger.ranking()[0], self._plan.dataset
        if not outcome.models:
            self._record(REFIT, winner, job.plan.seed, None, outcome.error)
            return
        self._refitted[job.method] = saved_model(self._plan, job, outcome)
        if self._refitted.keys() != self._weights.keys():
            return
        members = [(self._refitted[name], weight) for name, weight in self._weights.items()]
        chosen = SavedModel.read(self._ledger.folder / winner / "model")
        model = calibrate_refit(SavedModel.mixture(winner, members), chosen, dataset)
        rows, scores = score_model(model, dataset, self._plan.abstain_above, splits=("test", "ood"))
        staged, folder = self._ledger.folder / f".{REFIT}", self._ledger.folder / REFIT
        model.write(staged)
        write_row_scores(staged, rows)
        move_files(staged, folder)
        self._record(REFIT, winner, job.plan.seed, scores, None)

    def _record(
        self, kind: str, method: str, seed: int, scores: dict[str, Any] | None, error: str | None
    ) -> None:
        best = self._ledger.methods[method].best
        assert best is not None
        self._ledger.append(
            "retrained", method=method, trial=best.number, kind=kind, seed=seed, scores=scores, error=error
        )
