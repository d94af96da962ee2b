"""Which trial runs next, and what its end changes. It knows nothing of Ray."""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from methods.core.plan import Outcome
from sweep.models.saved_model import SavedModel
from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger, Trial
from sweep.tuning.budget import grow_budget, most_at_once, trial_budget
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
        # Begun, and lost to an interruption.
        self.reruns = [number for number, trial in self.record.trials.items() if trial.state == "running"]
        self.failures: list[str] = []
        self.running = 0

    @property
    def is_hopeless(self) -> bool:
        """Only this launch's failures count, so a method gets another chance once the cause is cured."""
        kinds = {re.sub(r"[0-9a-f]{8,}|\d+|nan|inf", "", error) for error in self.failures}
        return self.record.best is None and len(self.failures) >= _ALIKE_FAILURES and len(kinds) == 1

    def ready(self, trials: int | None, seconds: float | None) -> int:
        """The trials that could start now, under a budget of `trials` and of `seconds`."""
        if self.is_hopeless:
            return 0
        finished = len(self.record.finished)
        new = math.inf if trials is None else trials - len(self.record.trials)
        if seconds is not None and self.seconds:
            # Those that are running are expected to take as long as the others did.
            new = min(new, math.ceil((seconds - self.seconds) / (self.seconds / finished)) - self.running)
        return int(min(len(self.reruns) + max(new, 0), max(most_at_once(trials, finished) - self.running, 0)))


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

    def ready(self) -> dict[str, int]:
        """The methods take turns, so each search learns from as many finished trials as it can."""
        trials = trial_budget(self._plan, self._ledger)
        in_turn = sorted(self._queues.values(), key=lambda queue: len(queue.record.finished) + queue.running)
        counts = {queue.name: queue.ready(trials, self._plan.seconds) for queue in in_turn}
        return {name: count for name, count in counts.items() if count}

    def use_slots(self, slots: int) -> int:
        if grown := grow_budget(self._plan, self._ledger, slots):
            self._say(
                f"Each method now gets {grown} trials, to fill {slots} slots in waves. --trials sets it."
            )
        trials = trial_budget(self._plan, self._ledger)
        return slots if trials is None else len(self._queues) * min(trials, most_at_once(trials, 0))

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        return self._queues[method].search.pruning_thresholds()

    def next_job(self, method: str) -> Job:
        queue = self._queues[method]
        if queue.reruns:
            earlier = queue.record.trials[queue.reruns.pop(0)]
            number, config = earlier.number, earlier.config
        else:
            number = len(queue.record.trials)
            config = queue.search.suggest(number)
        seed, best = self._plan.first_seed + number, queue.record.best
        self._ledger.append("start", method=method, trial=number, seed=seed, config=config)
        queue.running += 1
        # The defaults always run to their end, to show what tuning gains.
        prunable = number > 0
        plan = trial_plan(
            self._plan,
            method,
            seed,
            pruning_thresholds=self.pruning_thresholds(method) if prunable else {},
            score_to_beat=best.loss(self._plan.metrics[0]) if best else None,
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
