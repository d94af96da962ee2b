"""--repeats and --refit: jobs that train the chosen configurations again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from methods.core.plan import Outcome
from methods.core.rows import TrialData
from search_spaces.likelihoods import LikelihoodConfig
from sweep.common.files import move_files
from sweep.common.own_files import REFIT, SCORE_FILES
from sweep.data.refit import for_refit
from sweep.images.cache import WholeBank
from sweep.models.saved_model import SavedModel
from sweep.planning.plan import Plan
from sweep.results.calibrating import with_calibration, with_conformal_and_strata
from sweep.results.ledger import STACK, Ledger
from sweep.results.row_scores import metrics_by_split, write_row_scores
from sweep.results.scoring import score_model, score_rows
from sweep.tuning.fixed_jobs import FixedJobs
from sweep.tuning.jobs import Job, saved_model

# Far from the trials' seeds, which count up from the first.
_REPEAT_SEED_OFFSET = 100_000


class _Retraining(FixedJobs):
    def _announce(self, what: str, outcome: Outcome) -> None:
        self._say(f"{what}: failed: {outcome.error}" if outcome.error else f"{what}: done")

    def _record(self, kind: str, method: str, job: Job, **result: Any) -> None:
        best = self._ledger.best_of(method)
        result = {"scores": None, "error": None} | result
        self._ledger.append(
            "retrained", method=method, trial=best.number, kind=kind, seed=job.plan.seed, **result
        )


class Repeats(_Retraining):
    def __init__(self, plan: Plan, ledger: Ledger, say: Callable[[str], None]) -> None:
        super().__init__(plan, ledger, say)
        first = plan.first_seed + _REPEAT_SEED_OFFSET
        seeds = range(first, first + (plan.options.repeats or 0))
        for name in ledger.ranking():
            done = {item["seed"] for item in ledger.methods[name].retrained if item["kind"] == "repeat"}
            self._waiting += [self._job(name, seed) for seed in seeds if seed not in done and name != STACK]

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._announce(f"{job.method} repeat with seed {job.plan.seed}", outcome)
        scores = None
        if outcome.models:
            dataset = self._plan.dataset
            model = with_conformal_and_strata(saved_model(self._plan, job, outcome), dataset)
            _, scores = score_model(model, dataset, self._plan.abstain_above)
        self._record("repeat", job.method, job, scores=scores, error=outcome.error)


class Refit(_Retraining):
    """A job for each method in the winner. They run on `data`, and not on the trials' rows."""

    def __init__(self, plan: Plan, ledger: Ledger, say: Callable[[str], None]) -> None:
        super().__init__(replace(plan, dataset=for_refit(plan.dataset)), ledger, say)
        self._winner = ledger.ranking()[0]
        self._weights: dict[str, float] = {}
        for part in SavedModel.read(ledger.folder / self._winner / "model").parts:
            self._weights[part.method] = self._weights.get(part.method, 0.0) + part.weight
        self._refitted: dict[str, SavedModel] = {}
        self._seconds = 0.0
        jobs = (self._with_suitable_likelihood(self._job(name)) for name in self._weights)
        self._waiting = [replace(job, refit=True, length=self._plan.dataset.model_count) for job in jobs]

    def _with_suitable_likelihood(self, job: Job) -> Job:
        """The refit's rows may hold a target, such as a first 0, that the chosen one gives no chance."""
        dataset = self._plan.dataset
        config = self._plan.entry_of(job.method).config(**job.config)
        if not isinstance(config, LikelihoodConfig):
            return job
        suitable = config.suitable_likelihoods(dataset.target_scale, dataset.train.y_std is not None)
        if config.likelihood in suitable:
            return job
        self._say(f"{job.method} refit: its rows rule out {config.likelihood}, so it uses {suitable[0]}")
        return replace(job, config=job.config | {"likelihood": suitable[0]})

    @property
    def data(self) -> TrialData:
        data = self._plan.dataset.for_trials()
        return replace(data, images=data.images.shared()) if isinstance(data.images, WholeBank) else data

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._announce(f"{job.method} refit", outcome)
        if not outcome.models:
            self._record(REFIT, self._winner, job, error=outcome.error)
            return
        self._seconds += outcome.seconds
        self._refitted[job.method] = saved_model(self._plan, job, outcome)
        if self._refitted.keys() == self._weights.keys():
            scores = self._save(self._model())
            self._record(
                REFIT, self._winner, job, scores=scores, handed_over=True, seconds=round(self._seconds, 3)
            )

    def _model(self) -> SavedModel:
        dataset = self._plan.dataset
        if self._winner != STACK:
            return with_conformal_and_strata(self._refitted[self._winner], dataset)
        members = [(self._refitted[name], weight) for name, weight in self._weights.items()]
        return with_conformal_and_strata(
            with_calibration(SavedModel.mixture(STACK, members), dataset), dataset
        )

    def _save(self, model: SavedModel) -> dict[str, Any]:
        """Write refit/, and give its scores on the rows that it has not seen. In time, no test row is one."""
        dataset, abstain_above = self._plan.dataset, self._plan.abstain_above
        staged, folder = self._ledger.folder / f".{REFIT}", self._ledger.folder / REFIT
        model.write(staged)
        scores: dict[str, Any] = {"test": None}
        if "test" in dataset.held_out:
            rows, scores = score_model(model, dataset, abstain_above, splits=("test", "ood"))
            write_row_scores(staged, rows)
        elif "ood" in dataset.held_out:
            rows = score_rows(model, dataset, splits=("ood",))
            scores |= metrics_by_split(rows, abstain_above)
            write_row_scores(staged, rows)
        for name in SCORE_FILES:
            (folder / name).unlink(missing_ok=True)
        move_files(staged, folder)
        return scores
