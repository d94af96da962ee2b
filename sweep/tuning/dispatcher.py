"""Which job takes each free slot of a Ray cluster, and what becomes of it until it has an outcome."""

import dataclasses
import json
import time
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from methods.core.plan import Outcome
from methods.core.rows import TrialData
from sweep.common.catalog import find_method
from sweep.common.errors import SweepError
from sweep.common.plugins import LOADED
from sweep.common.storage import absolute
from sweep.planning.plan import Plan
from sweep.tuning import ray_workarounds
from sweep.tuning.capacity import Capacity
from sweep.tuning.checkpoint_files import Checkpoints
from sweep.tuning.jobs import Job, JobSource, Running, next_cohort
from sweep.tuning.lost_workers import LostWorkers
from sweep.tuning.resources import Request, fit_together

_CHECK_SECONDS = 1


@dataclass
class _Attempt:
    """A job, or a cohort of them, as one Tune trial. It holds its slot until Tune has freed its worker."""

    method: str
    # By key, those that neither have an outcome nor are waiting to run again.
    jobs: dict[str, Job]
    request: Request
    has_worker: bool = False
    # When its training began, or would have if its earlier attempts had been part of this one.
    began: float | None = None
    node: str | None = None
    # The actor that trains, or the first of Ray Train's, which ends the others when that one is lost.
    worker: Any = None

    @property
    def seconds(self) -> float:
        """Of training, so 0 until that begins."""
        return 0.0 if self.began is None else time.monotonic() - self.began


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        jobs: JobSource,
        checkpoints: Checkpoints,
        scratch: Path,
        say: Callable[[str], None],
        watch: Callable[[Running], None],
        data_of: Callable[[Job], TrialData],
    ) -> None:
        self._plan, self._jobs, self._checkpoints = plan, jobs, checkpoints
        self._say, self._watch = say, watch
        self._scratch, self._data_of = scratch, data_of
        # The rows in Ray's store, by their id. A node fetches them once.
        self._stored: dict[int, Any] = {}
        self._capacity = Capacity(plan, say)
        self.tune = ray_workarounds.TuneControl()
        self.board = ray_workarounds.NoticeBoard(uuid.uuid4().hex)
        # By Tune's id.
        self._attempts: dict[str, _Attempt] = {}
        self._retries: list[Job] = []
        # By the job's key.
        self._lost_workers: dict[str, LostWorkers] = defaultdict(LostWorkers)
        self._wants_whole_gpu: set[str] = set()
        # What the worker that has just finished holds. A new worker would spend seconds on imports.
        self._freed: Request | None = None
        self._nothing_fits = False
        self._next_check = 0.0

    @property
    def is_done(self) -> bool:
        return not (self._attempts or self._retries or self._jobs.ready())

    def close(self) -> None:
        self._capacity.demand.withdraw()
        self.board.clear()

    def next_config(self, trial_id: str) -> dict[str, Any] | None:
        """The config of a new Tune trial, if a job can start now."""
        if not self._attempts:
            # With no trial, Tune takes no steps.
            self.step()
        chosen = None if self._nothing_fits else self._choose()
        self._freed, self._nothing_fits = None, chosen is None
        if chosen is None:
            return None
        jobs, request = chosen
        self._attempts[trial_id] = _Attempt(jobs[0].method, {job.key: job for job in jobs}, request)
        return {
            "job": self._as_text(jobs),
            "data": self._in_store(self._data_of(jobs[0])),
            "request": dataclasses.asdict(request),
            "checkpoints": [ray.put(last) if last else None for last in map(self._checkpoints.read, jobs)],
        }

    def _in_store(self, data: TrialData) -> Any:
        if id(data) not in self._stored:
            self._stored[id(data)] = ray.put(data)
            # Other rows may later get the same id.
            weakref.finalize(data, self._stored.pop, id(data))
        return self._stored[id(data)]

    def _waiting(self) -> Counter[str]:
        """The jobs that would start now if the cluster had room, by method."""
        waiting = Counter(job.method for job in self._retries) + Counter(self._jobs.ready())
        most = self._plan.options.max_concurrent
        if most is None:
            return waiting
        turns = range(max(waiting.values(), default=0))
        in_turn = [name for turn in turns for name, count in waiting.items() if count > turn]
        return Counter(in_turn[: most - len(self._attempts)])

    def _choose(self) -> tuple[list[Job], Request] | None:
        needs, nodes, waiting = self._capacity.needs, self._capacity.nodes, self._waiting()
        if not waiting:
            return None
        held = [attempt.request for attempt in self._attempts.values()]
        wanting = waiting + Counter(attempt.method for attempt in self._attempts.values())
        gpu_trials = sum(count for name, count in wanting.items() if needs.can_use_gpu(name))
        # Shares that were always filled again would never leave a GPU free for a trial that needs it whole.
        unplaced = [job for attempt in self._unplaced().values() for job in attempt.jobs.values()]
        gpus_reserved = any(job.key in self._wants_whole_gpu for job in self._retries + unplaced)

        def room_for(method: str, job: Job | None) -> Request | None:
            choices = needs.choices(method, nodes, held, gpu_trials)
            if job and job.key in self._wants_whole_gpu and needs.least(method, nodes).gpus:
                choices = [dataclasses.replace(needs.on_gpu(method), gpus=1)]
            elif gpus_reserved:
                choices = [request for request in choices if not request.gpus]
            return next((request for request in choices if fit_together([*held, request], nodes)), None)

        # Singly, so that a trial that ends its worker takes no other with it again.
        for job in self._retries:
            if request := room_for(job.method, job):
                self._retries.remove(job)
                return [job], request
        chosen = None
        for method in self._jobs.ready():
            request = room_for(method, None)
            if request and self._freed in (None, request):
                chosen = method, request
                break
            if request and chosen is None:
                chosen = method, request
        if chosen is None:
            return None
        method, request = chosen
        return next_cohort(self._jobs, method, request.gpus > 0), request

    def _as_text(self, jobs: list[Job]) -> str:
        """Text, because a node that lacks uqsweep could not unpickle our classes."""
        plan = self._plan
        work = {
            "method": jobs[0].method,
            "is_plug_in": find_method(jobs[0].method, plan.options.plugin).is_plug_in,
            "jobs": [dataclasses.asdict(job) | {"key": job.key} for job in jobs],
            "plugins": [dataclasses.asdict(LOADED[entry]) for entry in plan.options.plugin],
            "checkpoint_seconds": plan.checkpoint_seconds,
            "board": self.board.name,
            "train_storage": absolute(plan.options.storage or str(self._scratch / "train")),
        }
        return json.dumps(work)

    def step(self) -> None:
        if time.monotonic() < self._next_check:
            return
        self._end_overdue_jobs()
        self._watch(self._training())
        self._follow_nodes()
        self._keep_time_without_workers()
        self._ask_for_nodes()
        # Another sweep may have offered jobs.
        self._nothing_fits = False
        # Counted from here, so that reports which came in the meantime are read before the next check.
        self._next_check = time.monotonic() + _CHECK_SECONDS

    def _training(self) -> Running:
        attempts = (attempt for attempt in self._attempts.values() if attempt.began is not None)
        return [(job, attempt.seconds) for attempt in attempts for job in attempt.jobs.values()]

    def _end_overdue_jobs(self) -> None:
        if not self._plan.trial_timeout:
            return
        for attempt in self._attempts.values():
            for job in list(attempt.jobs.values()):
                if attempt.seconds > self._plan.trial_timeout * job.length:
                    ray.kill(attempt.worker)
                    error = f"it timed out after {self._plan.options.trial_timeout} (--trial-timeout)"
                    self._finish(attempt, job, Outcome("failed", error=error, seconds=attempt.seconds))

    def _unplaced(self) -> dict[str, _Attempt]:
        return {trial_id: attempt for trial_id, attempt in self._attempts.items() if not attempt.has_worker}

    def _follow_nodes(self) -> None:
        capacity, before = self._capacity, self._capacity.nodes
        has_lost_one = capacity.refresh()
        if has_lost_one:
            self._withdraw_unplaced()
        if capacity.nodes != before:
            self._nothing_fits = False
            capacity.announce(self._jobs.use_slots(capacity.slots))

    def _withdraw_unplaced(self) -> None:
        """What they asked for may be gone for good."""
        for trial_id, attempt in self._unplaced().items():
            # Ray Train would leak the resources of a trial that is ended from outside.
            if attempt.request.workers == 1:
                for job in list(attempt.jobs.values()):
                    self._retry(attempt, job)
                self.tune.withdraw(trial_id)

    def _keep_time_without_workers(self) -> None:
        if any(attempt.has_worker for attempt in self._attempts.values()):
            self._capacity.note_work()
        elif not self.is_done:
            self._capacity.note_wait()

    def _ask_for_nodes(self) -> None:
        if self._unplaced():
            # What we asked for may be holding the very slot that such a trial waits for.
            self._capacity.demand.withdraw()
        elif self._nothing_fits:
            self._capacity.ask_for(self._waiting())

    def started(self, trial_id: str) -> None:
        attempt = self._attempts[trial_id]
        # Ray Train's workers are placed later, and then the first of them says that it began.
        attempt.has_worker = attempt.request.workers == 1
        self._nothing_fits = False

    def receive(self, trial_id: str, report: dict[str, Any]) -> None:
        """What is large is popped from `report`, or Tune would keep every model in memory."""
        checkpoint, outcome = report.pop("checkpoint", None), report.pop("outcome", None)
        attempt, worker = self._attempts[trial_id], report.pop("worker", None)
        if "broken_node" in report:
            raise SweepError(report["broken_node"])
        if "began" in report and attempt.jobs:
            resumed = report["began"]["resumed"]
            attempt.began = time.monotonic() - max(resumed.values(), default=0.0)
            attempt.node, attempt.has_worker, attempt.worker = report["began"]["node"], True, worker
            self._capacity.note_work()
            for key, seconds in resumed.items():
                self._say(
                    f"{attempt.jobs[key]} goes on from its checkpoint, {seconds:.0f} s into its training."
                )
        for job in [job for key, job in attempt.jobs.items() if report.get("key", key) == key]:
            if checkpoint:
                self._checkpoints.write(job, checkpoint)
                self._lost_workers.pop(job.key, None)
            elif outcome and outcome.out_of_gpu_memory and 0 < attempt.request.gpus < 1:
                self._say(f"{job} ran out of GPU memory, and will run again with a GPU to itself.")
                self._wants_whole_gpu.add(job.key)
                self._retry(attempt, job)
            elif outcome:
                self._finish(attempt, job, outcome)

    def release(self, trial_id: str, error: BaseException | None = None) -> None:
        """Tune has ended the trial."""
        attempt = self._attempts.pop(trial_id)
        self._freed = attempt.request if attempt.has_worker and error is None else None
        self._nothing_fits = False
        if error is not None:
            # A node may have gone.
            self._next_check = 0.0
        for job in list(attempt.jobs.values()):
            failure = self._lost_workers[job.key].add(attempt.node, error, self._capacity.nodes)
            if failure:
                self._finish(attempt, job, Outcome("failed", error=failure, seconds=attempt.seconds))
            else:
                self._say(f"{job} lost its worker, and will run again.")
                self._retry(attempt, job)

    def _retry(self, attempt: _Attempt, job: Job) -> None:
        self._retries.append(attempt.jobs.pop(job.key))

    def _finish(self, attempt: _Attempt, job: Job, outcome: Outcome) -> None:
        del attempt.jobs[job.key]
        hosts = {node.id: node.host for node in self._capacity.nodes}
        outcome.node = outcome.node or hosts.get(attempt.node or "", "")
        self._jobs.finish(job, outcome)
        self._checkpoints.drop(job)
        search = job.origin or job.method
        self.board.post(search, self._jobs.pruning_thresholds(search))
