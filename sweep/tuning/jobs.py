"""What an executor runs, and what it needs from whoever hands the jobs out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from methods.core.plan import Outcome, TrialPlan
from methods.core.rows import TrialData
from sweep.models.saved_model import Part, RowRoles, SavedModel
from sweep.planning.plan import Plan


@dataclass(frozen=True)
class Job:
    """A trial, or the retraining of one."""

    method: str
    number: int
    config: dict[str, Any]
    plan: TrialPlan
    prunable: bool = False
    refit: bool = False
    # How many times --trial-timeout it may take.
    length: int = 1
    # Where several sweeps share a cluster: the search that it belongs to.
    origin: str = ""

    @property
    def key(self) -> str:
        """Tells it from every other job of the sweep."""
        return f"{self.origin or self.method}-{self.number}-{'refit' if self.refit else self.plan.seed}"

    def __str__(self) -> str:
        return f"{self.method} trial {self.number}"


# Each job that is training, with its seconds so far.
Running = list[tuple[Job, float]]


# The rows of all jobs, or a function that gives each job's.
JobData = TrialData | Callable[[Job], TrialData]


def data_by_job(data: JobData) -> Callable[[Job], TrialData]:
    return data if callable(data) else lambda _: data


class JobSource(Protocol):
    def ready(self) -> dict[str, int]:
        """How many jobs of each method could start now. The method whose turn it is comes first."""

    def next_job(self, method: str) -> Job: ...

    def finish(self, job: Job, outcome: Outcome) -> None: ...

    def use_slots(self, slots: int) -> int:
        """Hear how many jobs the cluster could run at once, and answer how many ever will."""

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        """As they stand now."""


@runtime_checkable
class CohortSource(Protocol):
    def companions(self, job: Job, on_gpu: bool) -> list[Job]:
        """More jobs, which start now and train as one model with `job`."""


def next_cohort(jobs: JobSource, method: str, on_gpu: bool) -> list[Job]:
    job = jobs.next_job(method)
    return [job, *jobs.companions(job, on_gpu)] if isinstance(jobs, CohortSource) else [job]


class Executor(Protocol):
    def run(
        self, jobs: JobSource, watch: Callable[[Running], None] = ..., data: TrialData | None = None
    ) -> None:
        """Until no job is left. `watch` is called now and then. `data` takes the place of the plan's."""

    def close(self) -> None: ...


def trial_plan(plan: Plan, method: str, seed: int, **changes: Any) -> TrialPlan:
    usual: dict[str, Any] = {
        "epochs": plan.epochs,
        "metric": plan.metrics[0],
        "early_stopping": not plan.options.no_early_stopping,
        "threads": plan.threads_per_trial,
        "abstain_above": plan.abstain_above,
        "precision": plan.options.precision,
        "calibrate": plan.options.calibrate == "auto" and plan.entry_of(method).spread != "none",
    }
    return TrialPlan(seed=seed, **usual | changes)


def saved_model(plan: Plan, job: Job, outcome: Outcome) -> SavedModel:
    dataset, count = plan.dataset, len(outcome.models)
    # After forward folds, the last model alone has learnt from the latest rows.
    final = count - 1 if count > 1 and dataset.stops_final is not None else None
    parts = [
        Part(
            method=plan.method_of(job.method),
            is_plug_in=plan.entry_of(job.method).is_plug_in,
            config=job.config,
            seed=model.seed,
            shape=model.shape,
            weight=1 / count,
            fold=fold if count > 1 and fold != final else None,
            only_validates=final not in (None, fold),
        )
        for fold, model in enumerate(outcome.models)
    ]
    return SavedModel(
        method=job.method,
        target=dataset.target,
        target_scale=dataset.target_scale,
        encoder=dataset.encoder,
        parts=parts,
        calibration=outcome.calibration,
        propagation=dataset.propagation,
        reference=dataset.reference,
        roles=RowRoles(**dataset.options.model_dump(include=set(RowRoles.model_fields))),
    ).with_states([model.state for model in outcome.models])
