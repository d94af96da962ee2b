"""Which trial runs next, and what its end changes. It knows nothing of Ray."""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from methods.core.cohort_size import most_models
from methods.core.plan import Outcome
from methods.core.thinning import evenly_spaced
from sweep.models.saved_model import SavedModel
from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger, Trial
from sweep.tuning.budget import default_cohort, grow_budget, most_at_once, trial_budget
from sweep.tuning.deadline import Deadline
from sweep.tuning.jobs import Job, saved_model, trial_plan
from sweep.tuning.search import MethodSearch

_ALIKE_FAILURES = 3
_CURVE_POINTS = 50


def _thinned(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """It keeps the last point."""
    return curve[::-1][evenly_spaced(len(curve), _CURVE_POINTS)][::-1]


class _Queue:
    """One method's place in the sweep."""

    def __init__(self, name: str, plan: Plan, ledger: Ledger) -> None:
        self.name, self.record = name, ledger.methods[name]
        self.search = MethodSearch(
            plan.spaces[name],
            plan.shape,
            plan.metrics,
            plan.options.seed,
            at_random=plan.options.sampler == "random",
            weighs_cost=plan.options.time_budget is not None,
            begun=[trial.config for trial in self.record.trials.values()],
        )
        for trial in self.record.finished:
            self.search.observe(trial)
        self.seconds = self.record.seconds
        # Begun, and lost to an interruption.
        self.reruns = [number for number, trial in self.record.trials.items() if trial.state == "running"]
        self.failures: list[str] = []
        self.running = 0

    @property
    def is_hopeless(self) -> bool:
        """Only this launch's failures count, so a method gets another chance once the cause is cured."""
        kinds = {re.sub(r"[0-9a-f]{8,}|\d+|nan|inf", "", error) for error in self.failures}
        return self.record.best is None and len(self.failures) >= _ALIKE_FAILURES and len(kinds) == 1

    def left(self, trials: int | None, seconds: float | None) -> float:
        """The trials that are yet to start, under a budget of `trials` and of `seconds`."""
        if self.is_hopeless:
            return 0
        new = math.inf if trials is None else trials - len(self.record.trials)
        if seconds is not None and self.seconds:
            # Those that are running are expected to take as long as the others did.
            each = self.seconds / len(self.record.finished)
            new = min(new, math.ceil((seconds - self.seconds) / each) - self.running)
        return len(self.reruns) + max(new, 0)

    def ready(self, trials: int | None, seconds: float | None, asked_at_once: int) -> int:
        """Those of them that could start now."""
        at_once = max(most_at_once(trials, len(self.record.finished)), asked_at_once)
        return int(min(self.left(trials, seconds), max(at_once - self.running, 0)))


class Scheduler:
    """The `JobSource` of a search.

    Args:
        keeping: Wraps the ledger line of a trial that is its method's best so far, and keeps its model.
    """

    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        keeping: Callable[[str, int, SavedModel], AbstractContextManager[None]],
        on_finish: Callable[[Trial], None] = lambda _: None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._plan, self._ledger, self._keeping = plan, ledger, keeping
        self._on_finish, self._say = on_finish, say
        self._queues = {name: _Queue(name, plan, ledger) for name in plan.spaces}
        self._slots = 1
        self._deadline = Deadline(plan, ledger) if plan.whole_seconds else None

    def _budget(self, queue: _Queue) -> tuple[int | None, float | None]:
        """The method's trials, and its seconds."""
        trials, deadline = trial_budget(self._plan, self._ledger, queue.name), self._deadline
        if deadline is None:
            return trials, self._plan.seconds
        if not deadline.has_room_for(queue.record):
            return 0, None
        return trials, queue.seconds + self._slots * deadline.seconds_left

    def ready(self) -> dict[str, int]:
        """The methods take turns, so each search learns from as many finished trials as it can."""
        in_turn = sorted(self._queues.values(), key=lambda queue: len(queue.record.finished) + queue.running)
        counts = {queue.name: self._ready(queue) for queue in in_turn}
        return {name: count for name, count in counts.items() if count}

    def _ready(self, queue: _Queue) -> int:
        # Cohorts of a size that the user chose fill every slot, though that leaves fewer waves.
        asked = self._plan.options.cohort or 1
        in_cohorts = asked > 1 and self._forms_cohorts(queue.name)
        return queue.ready(*self._budget(queue), asked * self._slots if in_cohorts else 0)

    def _forms_cohorts(self, method: str) -> bool:
        """A timeout ends a whole worker, and several workers share one model's batches."""
        plan = self._plan
        if plan.trial_timeout or plan.options.workers_per_trial > 1 or plan.shape.image:
            return False
        return plan.spaces[method].entry.config.batchable

    def use_slots(self, slots: int) -> int:
        self._slots = max(1, slots)
        if grown := grow_budget(self._plan, self._ledger, slots):
            self._say(
                f"Each method now gets {grown} trials, to fill {slots} slots in waves. --trials sets it."
            )
        budgets = [trial_budget(self._plan, self._ledger, method) for method in self._queues]
        if None in budgets:
            return slots
        return sum(min(trials, most_at_once(trials, 0)) for trials in filter(None, budgets))

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        return self._queues[method].search.pruning_thresholds()

    def next_job(self, method: str) -> Job:
        queue = self._queues[method]
        if queue.reruns:
            earlier = queue.record.trials[queue.reruns.pop(0)]
            return self._start(method, earlier.number, earlier.config)
        number = len(queue.record.trials)
        return self._start(method, number, queue.search.suggest(number))

    def companions(self, job: Job, on_gpu: bool) -> list[Job]:
        """Interrupted trials of its shape, or else new ones."""
        if not self._forms_cohorts(job.method):
            return []
        queue, jobs = self._queues[job.method], []
        shape = queue.search.shape_of(job.config)
        for _ in range(self._cohort_size(job, on_gpu) - 1):
            if queue.reruns:
                earlier = queue.record.trials[queue.reruns[0]]
                if queue.search.shape_of(earlier.config) != shape:
                    break
                jobs.append(self.next_job(job.method))
            elif queue.search.varies_within_a_shape:
                number = len(queue.record.trials)
                jobs.append(self._start(job.method, number, queue.search.suggest(number, shape)))
        return jobs

    def _cohort_size(self, job: Job, on_gpu: bool) -> int:
        plan, queue = self._plan, self._queues[job.method]
        room = most_models(plan.spaces[job.method].entry.config(**job.config), plan.shape, on_gpu)
        # Under a time budget, the first trials show what one costs.
        is_timed = plan.options.time_budget is not None
        if room == 1 or (is_timed and not queue.seconds):
            return 1
        left = queue.left(*self._budget(queue))
        size = plan.options.cohort
        if size is None:
            folds = 1 if plan.dataset.folds is None else int(plan.dataset.folds.max()) + 1
            budget = len(queue.record.finished) + queue.running + int(left)
            slots = math.ceil(self._slots / len(self._queues))
            size = min(default_cohort(budget, slots, queue.search.shape_count, on_gpu), room // folds)
        if is_timed:
            # This shape may cost far more than the mean.
            size = min(size, int(left) // 2)
        unfinished = sum(each.running + each.left(*self._budget(each)) for each in self._queues.values())
        # No slot is left idle for a cohort's sake.
        fair_share = math.ceil(min(unfinished / self._slots, size))
        return min(fair_share, 1 + self._ready(queue))

    def _start(self, method: str, number: int, config: dict[str, Any]) -> Job:
        queue = self._queues[method]
        seed, best = self._plan.first_seed + number, queue.record.best
        self._ledger.append("start", method=method, trial=number, seed=seed, config=config)
        queue.running += 1
        # The defaults always run to their end, to show what tuning gains.
        prunable = number > 0
        untried = sum(not each.record.trials for each in self._queues.values())
        plan = trial_plan(
            self._plan,
            method,
            seed,
            pruning_thresholds=self.pruning_thresholds(method) if prunable else {},
            score_to_beat=best.loss(self._plan.metrics[0]) if best else None,
            deadline=self._deadline.for_trial(self._slots, untried) if self._deadline else math.inf,
        )
        return Job(method, number, config, plan, prunable)

    def finish(self, job: Job, outcome: Outcome) -> None:
        queue = self._queues[job.method]
        if outcome.models and self._ledger.beats_best(job.method, job.number, outcome.val):
            with self._keeping(job.method, job.number, saved_model(self._plan, job, outcome)):
                self._record(job, outcome)
        else:
            self._record(job, outcome)
        trial = queue.record.trials[job.number]
        queue.running -= 1
        queue.seconds += trial.seconds
        queue.search.observe(trial)
        if self._deadline:
            self._deadline.note_time_spent()
        self._on_finish(trial)
        if trial.error and queue.record.best is None:
            queue.failures.append(trial.error)
            if queue.is_hopeless and len(queue.failures) == _ALIKE_FAILURES:
                self._say(
                    f"{job.method} stops early: its first {_ALIKE_FAILURES} trials failed the same way."
                )

    def _record(self, job: Job, outcome: Outcome) -> None:
        history = outcome.history
        self._ledger.append(
            "finish",
            method=job.method,
            trial=job.number,
            state=outcome.state,
            val=outcome.val if outcome.state == "complete" else {},
            error=" ".join(outcome.error.split())[:500] if outcome.error else None,
            epochs=history.epochs,
            seconds=round(outcome.seconds, 3),
            node=outcome.node,
            process=outcome.process,
            device=outcome.device,
            curves={key: _thinned(curve) for key, curve in history.curves.items()},
            checkpoints=history.rung_scores,
        )
