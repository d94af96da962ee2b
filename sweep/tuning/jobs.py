"""What the Tune loop runs, and what it needs from whoever hands the jobs out."""

from dataclasses import dataclass
from typing import Any, Protocol

from methods.core.plan import Outcome, TrialPlan
from sweep.models.saved_model import Part, SavedModel
from sweep.planning.plan import Plan


@dataclass(frozen=True)
class Job:
    method: str
    number: int
    config: dict[str, Any]
    plan: TrialPlan


class JobSource(Protocol):
    @property
    def has_work(self) -> bool:
        """Whether a job is running, or could start."""

    def next_job(self) -> Job | None: ...

    def finish(self, job: Job, outcome: Outcome) -> None: ...

    def run_again(self, job: Job) -> None:
        """The job's worker or node died."""


def trial_plan(plan: Plan, seed: int, **changes: Any) -> TrialPlan:
    usual: dict[str, Any] = {
        "epochs": plan.epochs,
        "metric": plan.metrics[0],
        "early_stopping": not plan.options.no_early_stopping,
        "threads": max(1, int(plan.options.cpus_per_trial)),
        "abstain_above": plan.abstain_above,
        "precision": plan.options.precision,
    }
    return TrialPlan(seed=seed, **usual | changes)


def saved_model(plan: Plan, job: Job, outcome: Outcome) -> SavedModel:
    dataset, count = plan.dataset, len(outcome.models)
    parts = [
        Part(
            method=job.method,
            config=job.config,
            seed=model.seed,
            shape=model.shape,
            weight=1 / count,
            fold=fold if count > 1 else None,
        )
        for fold, model in enumerate(outcome.models)
    ]
    return SavedModel(
        method=job.method,
        target=dataset.target,
        target_scale=dataset.target_scale,
        encoder=dataset.encoder,
        parts=parts,
        propagation=dataset.propagation,
    ).with_states([model.state for model in outcome.models])
