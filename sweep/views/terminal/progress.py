"""Progress of the search: a live bar on a terminal, and a plain line for each trial anywhere else."""

import time
from typing import Self

from rich import progress

from sweep.planning.plan import Plan
from sweep.results.ledger import Ledger, Trial
from sweep.tuning.budget import trial_budget
from sweep.tuning.jobs import Job, Running
from sweep.views.terminal.screen import Screen
from sweep.views.text import duration, number

# A trial is named once it has run this many times as long as any other of its method, and at each doubling.
_STRAGGLER_FACTOR, _STRAGGLER_LEAST_SECONDS = 3, 20


class Progress:
    def __init__(self, plan: Plan, ledger: Ledger, screen: Screen) -> None:
        self._plan, self._ledger, self._screen = plan, ledger, screen
        self._seconds = {name: ledger.methods[name].seconds for name in plan.spaces}
        self._named_at: dict[str, float] = {}
        self._share_at_start = self._share_done()
        self._first_trial_began: float | None = None
        self._expected_end: float | None = None
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.description}", markup=False),
            console=screen.notices,
            transient=True,
            # A notebook forces colour, so Rich takes it for a terminal. It cannot move a cursor.
            disable=bool(screen.subject) or not (screen.notices.is_terminal and screen.notices.file.isatty()),
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Starting Ray", total=1)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _share_done(self) -> float:
        plan, ledger, shares = self._plan, self._ledger, []
        for name, spent in self._seconds.items():
            trials = trial_budget(plan, ledger, name)
            shares.append(
                max(
                    len(ledger.methods[name].finished) / trials if trials else 0,
                    spent / plan.seconds if plan.seconds else 0,
                    ledger.spent_seconds / plan.whole_seconds if plan.whole_seconds else 0,
                )
            )
        return sum(min(share, 1) for share in shares) / len(shares)

    def _status(self) -> str:
        ledger, plan = self._ledger, self._plan
        done = sum(len(ledger.methods[name].finished) for name in plan.spaces)
        budgets = [trial_budget(plan, ledger, name) for name in plan.spaces]
        parts = [f"{done} trials" if None in budgets else f"{done}/{sum(filter(None, budgets))} trials"]
        for name in ledger.ranking()[:1]:
            best = ledger.best_of(name)
            parts.append(f"best {ledger.metric} {number(best.val[ledger.metric])} ({name} {best.number})")
        if self._expected_end and self._share_done() < 1:
            parts.append(f"about {duration(max(1, self._expected_end - time.monotonic()))} left")
        return ", ".join(parts)

    def _name_if_straggling(self, job: Job, seconds: float) -> None:
        if seconds < max(_STRAGGLER_LEAST_SECONDS, 2 * self._named_at.get(job.key, 0)):
            return
        others = [trial.seconds for trial in self._ledger.methods[job.method].finished if not trial.error]
        if others and seconds > _STRAGGLER_FACTOR * max(others):
            self._named_at[job.key] = seconds
            self._screen.say(
                f"{job} has run for {duration(seconds)}, and its method's others took at most "
                f"{duration(max(others))}. --trial-timeout ends trials that hang."
            )

    def refresh(self, running: Running) -> None:
        for job, seconds in running:
            self._name_if_straggling(job, seconds)
        if not self._bar.disable:
            self._bar.update(self._task, description=self._status(), completed=self._share_done())

    def finished(self, trial: Trial) -> None:
        now, metric = time.monotonic(), self._ledger.metric
        self._seconds[trial.method] += trial.seconds
        # Start-up is paid once, so it is left out of the pace.
        self._first_trial_began = self._first_trial_began or now - trial.seconds
        if gained := self._share_done() - self._share_at_start:
            self._expected_end = now + (now - self._first_trial_began) * (1 - self._share_done()) / gained
        result = {
            "complete": f"{metric} {number(trial.val.get(metric))}",
            "pruned": f"pruned at epoch {trial.epochs}",
            "failed": f"failed: {trial.error}",
        }[trial.state]
        line = f"{trial.method} trial {trial.number}: {result} ({duration(trial.seconds)})"
        if self._bar.disable:
            self._screen.say(f"{line}; {self._status()}")
        elif trial.state == "failed" or trial is self._ledger.methods[trial.method].best:
            self._screen.say(line)
