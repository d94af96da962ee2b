"""Which trial runs next, and what its end changes. It knows nothing of Ray."""

import math
import re
from collections.abc import Callable

from methods.core.plan import Outcome
from sweep.planning.plan import Plan
from sweep.results.best_models import settle_model, staging_folder
from sweep.results.ledger import Ledger, Trial
from sweep.tuning.jobs import Job, saved_model, trial_plan
from sweep.tuning.search import MethodSearch

_ALIKE_FAILURES = 3
_CURVE_POINTS = 50


def _thinned(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    return curve[:: -math.ceil(len(curve) / _CURVE_POINTS)][::-1]


class _Queue:
    """One method's place in the sweep."""

    def __init__(self, name: str, plan: Plan, ledger: Ledger) -> None:
        self.name, self.record = name, ledger.methods[name]
        self.search = MethodSearch(
            plan.spaces[name], plan.shape, plan.metrics, plan.options.seed, plan.options.sampler == "random"
        )
        for trial in self.record.finished:
            self.search.observe(trial)
        self.seconds = self.record.seconds
        # Begun, and lost to an interruption or with a worker.
        self.reruns = [number for number, trial in self.record.trials.items() if trial.state == "running"]
        self.failures: list[str] = []
        self.running = 0

    @property
    def is_hopeless(self) -> bool:
        """Only this launch's failures count, so a method gets another chance once the cause is cured."""
        kinds = {re.sub(r"[0-9a-f]{8,}|\d+|nan|inf", "", error) for error in self.failures}
        return self.record.best is None and len(self.failures) >= _ALIKE_FAILURES and len(kinds) == 1

    def wants_trial(self, plan: Plan) -> bool:
        if self.is_hopeless:
            return False
        expected = self.seconds * (1 + self.running / max(1, len(self.record.finished)))
        has_time = plan.seconds is None or expected < plan.seconds
        return bool(self.reruns) or (has_time and len(self.record.trials) < (plan.trials or math.inf))


class Scheduler:
    def __init__(
        self, plan: Plan, ledger: Ledger, on_finish: Callable[[Trial], None], warn: Callable[[str], None]
    ) -> None:
        self._plan, self._ledger, self._on_finish, self._warn = plan, ledger, on_finish, warn
        self._queues = {name: _Queue(name, plan, ledger) for name in plan.spaces}

    @property
    def has_work(self) -> bool:
        return any(queue.running or queue.wants_trial(self._plan) for queue in self._queues.values())

    def next_job(self) -> Job | None:
        """The methods take turns, so each search learns from as many finished trials as it can."""
        wanting = [queue for queue in self._queues.values() if queue.wants_trial(self._plan)]
        if not wanting:
            return None
        queue = min(wanting, key=lambda queue: len(queue.record.finished) + queue.running)
        if queue.reruns:
            earlier = queue.record.trials[queue.reruns.pop(0)]
            number, config = earlier.number, earlier.config
        else:
            number = len(queue.record.trials)
            config = queue.search.suggest(number)
        plan, best = self._plan, queue.record.best
        seed = plan.first_seed + number
        self._ledger.append("start", method=queue.name, trial=number, seed=seed, config=config)
        queue.running += 1
        pruning_thresholds, score_to_beat = (
            queue.search.pruning_thresholds(number),
            best.loss(plan.metrics[0]) if best else None,
        )
        return Job(
            queue.name,
            number,
            config,
            trial_plan(plan, seed, pruning_thresholds=pruning_thresholds, score_to_beat=score_to_beat),
        )

    def finish(self, job: Job, outcome: Outcome) -> None:
        ledger, queue = self._ledger, self._queues[job.method]
        wins = bool(outcome.models) and ledger.beats_best(job.method, job.number, outcome.val)
        if wins:
            saved_model(self._plan, job, outcome).write(staging_folder(ledger, job.method, job.number))
        history = outcome.history
        ledger.append(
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
            checkpoints=history.checkpoints,
        )
        if wins:
            settle_model(ledger, job.method)
        trial = queue.record.trials[job.number]
        queue.running -= 1
        queue.seconds += trial.seconds
        queue.search.observe(trial)
        self._on_finish(trial)
        if trial.error and queue.record.best is None:
            queue.failures.append(trial.error)
            if queue.is_hopeless and len(queue.failures) == _ALIKE_FAILURES:
                self._warn(
                    f"{job.method} stops early: its first {_ALIKE_FAILURES} trials failed the same way."
                )

    def run_again(self, job: Job) -> None:
        queue = self._queues[job.method]
        queue.running -= 1
        queue.reruns.append(job.number)
