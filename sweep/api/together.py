"""Several sweeps on one Ray, with the trials of several in flight at once.

Each sweep's ordinary driver runs on a thread of its own, and its executor only offers its jobs. The calling
thread runs Tune on all the offers. Scoring changes the global settings of torch and gpytorch, so only the
thread whose turn it is goes on after its jobs.
"""

import contextlib
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from methods.core.plan import Outcome
from methods.core.rows import TrialData
from sweep.api import driver
from sweep.api.driver import NewExecutor
from sweep.api.isolation import IsolatedJobs
from sweep.common.signals import interrupting_signals
from sweep.planning.plan import Plan
from sweep.tuning.checkpoint_files import CheckpointFiles
from sweep.tuning.jobs import Job, JobSource, Running
from sweep.tuning.merged_jobs import MergedJobs, Offer

Answer = TypeVar("Answer")
# What a dispatcher reads from its plan, and so what the sweeps that share one must agree on.
_SHARED_FLAGS = (
    "address", "plugin", "cpus_per_trial", "gpus_per_trial", "workers_per_trial", "max_concurrent",
    "trial_timeout", "checkpoint_every", "wait_for_nodes",
)  # fmt: skip
# An open sweep holds its rows in memory. These many may be open beyond one for each slot.
_SPARE_SWEEPS, _MOST_OPEN = 4, 128
_POLL_SECONDS = 0.05


class _InTurn(IsolatedJobs):
    """Jobs whose end scores a model."""

    def __init__(self, jobs: JobSource, turn: threading.Lock) -> None:
        super().__init__(jobs)
        self._turn = turn

    def finish(self, job: Job, outcome: Outcome) -> None:
        with self._turn:
            self._jobs.finish(job, outcome)


class _Member:
    """One sweep's thread, and its `Executor`."""

    def __init__(self, group: "_Group", work: Callable[[NewExecutor], None]) -> None:
        self._group, self._has_turn, self.is_opening = group, False, True
        self.thread = threading.Thread(target=self._work, args=[work], name="uqsweep-sweep", daemon=True)

    def _work(self, work: Callable[[NewExecutor], None]) -> None:
        try:
            work(self._as_executor)
        finally:
            self.is_opening = False
            self._end_turn()

    def _as_executor(
        self,
        plan: Plan,
        folder: Path,
        say: Callable[[str], None],
        on_start: Callable[[], None],
        on_progress: Callable[..., None],
    ) -> "_Member":
        self._plan, self._checkpoints = plan, CheckpointFiles(plan, folder)
        self._on_start, self._on_progress = on_start, on_progress
        return self

    def _on_job(self) -> None:
        self._group.note_job()
        self._on_start()

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._group.turn.release()

    def run(
        self,
        jobs: JobSource,
        watch: Callable[[Running], None] = lambda _: None,
        data: TrialData | None = None,
    ) -> None:
        group, offer = self._group, None
        if jobs.ready():
            self._end_turn()
            jobs = _InTurn(jobs, group.turn) if isinstance(jobs, IsolatedJobs) else jobs
            data = data or self._plan.dataset.for_trials()
            offer = Offer(self._plan, jobs, watch, data, self._checkpoints, self._on_job, self._on_progress)
            group.jobs.add(offer)
        self.is_opening = False
        while offer and not (offer.done.wait(_POLL_SECONDS) or group.is_stopping):
            pass
        if offer and offer.error:
            raise offer.error
        while not (self._has_turn or group.is_stopping):
            self._has_turn = group.turn.acquire(timeout=_POLL_SECONDS)
        if group.is_stopping:
            self._end_turn()
            raise KeyboardInterrupt

    def close(self) -> None:
        """The group closes Ray."""


class _Group:
    """Sweeps that can share a dispatcher. `plan` has the largest table and every method, by its own name."""

    def __init__(self, plan: Plan, one_at_a_time: bool) -> None:
        self._most_open = 1 if one_at_a_time else _MOST_OPEN
        self.plan, self.waiting = plan, list[Callable[[NewExecutor], None]]()
        self.jobs, self.turn, self.is_stopping = MergedJobs(self._open_next), threading.Lock(), False
        self._open: list[_Member] = []
        self._has_worked = False

    def add(self, plan: Plan, work: Callable[[NewExecutor], None]) -> None:
        spaces = {space.entry.name: space for each in (self.plan, plan) for space in each.spaces.values()}
        largest = max(self.plan, plan, key=lambda each: each.dataset.train.x.nbytes)
        self.plan = replace(largest, spaces=spaces, labels={})
        self.waiting.append(work)

    def note_job(self) -> None:
        if not self._has_worked:
            self._has_worked = True
            self.turn.release()

    def _open_next(self, ready: int) -> None:
        """One sweep at a time, and early enough that no slot waits for it."""
        self._open = [member for member in self._open if member.thread.is_alive()]
        slots = self.jobs.slots
        has_room = len(self._open) < min(slots + _SPARE_SWEEPS, self._most_open)
        is_opening = any(member.is_opening for member in self._open)
        is_needed = ready <= 2 * slots or len(self._open) < 2
        if self.waiting and is_needed and has_room and not is_opening:
            self._open.append(_Member(self, self.waiting.pop(0)))
            self._open[-1].thread.start()

    def run(self, say: Callable[[str], None]) -> None:
        jobs = self.jobs
        executor = driver.RayExecutor(self.plan, Path(), say, lambda: None, jobs.show_progress, jobs)
        jobs.sweeps = min(len(self.waiting), self._most_open)
        # Threads that change the warnings' filters at once may not restore them.
        with interrupting_signals(), warnings.catch_warnings(), contextlib.closing(executor):
            try:
                while self.waiting or self._open:
                    if not jobs.ready():
                        time.sleep(_POLL_SECONDS)
                        continue
                    if not self._has_worked:
                        # Ray's imports could deadlock with those of a sweep that is logging to MLflow.
                        self.turn.acquire()
                    executor.run(jobs, jobs.watch, jobs.data_of)
                    self.note_job()
            finally:
                self.is_stopping = True
                for member in self._open:
                    member.thread.join()


class Sweeps(Generic[Answer]):
    """Sweeps to run together. Tables and images, or sweeps with other cluster flags, take turns."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}
        self._answers: list[Any] = []

    def add(self, plan: Plan, work: Callable[[NewExecutor], Answer], alone: bool = False) -> None:
        """`work` runs the plan's sweep with that executor. It may draft the plan anew, to spare memory.

        A sweep that is `alone` has the cluster to itself.
        """
        place = len(self._answers)
        self._answers.append(None)

        def answer(new_executor: NewExecutor) -> None:
            try:
                self._answers[place] = work(new_executor)
            except (Exception, KeyboardInterrupt) as error:
                self._answers[place] = error

        has_images = plan.dataset.image_set is not None
        key = repr([alone, has_images, *(getattr(plan.options, name) for name in _SHARED_FLAGS)])
        self._groups.setdefault(key, _Group(plan, alone)).add(plan, answer)

    def run(self, say: Callable[[str], None]) -> list[Answer | Exception]:
        """What each work gave or raised, in order. A fault of the cluster ends all, and is raised."""
        for group in self._groups.values():
            group.run(say)
        return self._answers
