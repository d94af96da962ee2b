"""The jobs of several sweeps as one `JobSource`, so that they fill one cluster together."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from methods.core.plan import Outcome
from methods.core.rows import TrialData
from sweep.planning.plan import Plan
from sweep.tuning.checkpoint_files import CheckpointFiles
from sweep.tuning.jobs import CohortSource, Job, JobSource, Running


@dataclass(eq=False)
class Offer:
    """One sweep's call of `Executor.run`, which waits for `done` and then raises `error`, if there is one."""

    plan: Plan
    jobs: JobSource
    watch: Callable[[Running], None]
    data: TrialData
    checkpoints: CheckpointFiles
    on_job: Callable[[], None]
    on_progress: Callable[..., None]
    done: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None
    running: int = 0
    slots: int = 1

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        """An error ends this sweep, and spares the others."""
        try:
            yield
        except Exception as error:
            self.error = error
            self.done.set()

    def ready(self) -> dict[str, int]:
        with self.failing_alone():
            return {} if self.done.is_set() else self.jobs.ready()
        return {}


class MergedJobs:
    """The earliest offer goes first. Any thread may `add` one, and the rest is for the executor's.

    A sweep may know its methods by labels. The executor sees the methods' own names, and an `origin`.

    Args:
        on_ready: Hears how many jobs could start, whenever the executor asks.
    """

    def __init__(self, on_ready: Callable[[int], None]) -> None:
        self._on_ready = on_ready
        # The cluster's slots, and how many sweeps share them in all.
        self.slots = self.sweeps = 1
        self._offers: dict[int, Offer] = {}
        self._added = 0
        # By method, as `ready` last found it. A deadline may pass before the job is asked for.
        self._next_of: dict[str, tuple[int, Offer, str]] = {}
        self._adding = threading.Lock()
        # By the key of the job that the executor has: its offer, and the job as its sweep knows it.
        self._running: dict[str, tuple[Offer, Job]] = {}

    def add(self, offer: Offer) -> None:
        with self._adding:
            self._added += 1
            self._offers[self._added] = offer

    def ready(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        self._next_of.clear()
        share = max(1, math.ceil(self.slots / self.sweeps))
        for number, offer in self._offers.copy().items():
            if offer.slots != share and not offer.done.is_set():
                offer.slots = share
                offer.jobs.use_slots(share)
            ready = offer.ready()
            if not (ready or offer.running):
                del self._offers[number]
                offer.done.set()
            for label, count in ready.items():
                method = offer.plan.method_of(label)
                counts[method] += count
                self._next_of.setdefault(method, (number, offer, label))
        self._on_ready(counts.total())
        return counts

    def next_job(self, method: str) -> Job:
        number, offer, label = self._next_of[method]
        offer.on_job()
        own = offer.jobs.next_job(label)
        return self._enter(offer, own, method, f"{number}.{label}")

    def companions(self, job: Job, on_gpu: bool) -> list[Job]:
        offer, own = self._running[job.key]
        others = offer.jobs.companions(own, on_gpu) if isinstance(offer.jobs, CohortSource) else []
        return [self._enter(offer, other, job.method, job.origin) for other in others]

    def _enter(self, offer: Offer, own: Job, method: str, origin: str) -> Job:
        job = replace(own, method=method, origin=origin)
        self._running[job.key] = offer, own
        offer.running += 1
        return job

    def finish(self, job: Job, outcome: Outcome) -> None:
        offer, own = self._running.pop(job.key)
        offer.running -= 1
        if not offer.done.is_set():
            with offer.failing_alone():
                offer.jobs.finish(own, outcome)
                offer.checkpoints.drop(own)

    def use_slots(self, slots: int) -> int:
        self.slots = slots
        return slots

    def pruning_thresholds(self, origin: str) -> dict[str, float]:
        number, _, label = origin.partition(".")
        offer = self._offers.get(int(number))
        return offer.jobs.pruning_thresholds(label) if offer else {}

    def data_of(self, job: Job) -> TrialData:
        return self._running[job.key][0].data

    def watch(self, running: Running) -> None:
        known = [(*self._running[job.key], seconds) for job, seconds in running]
        for offer in self._offers.copy().values():
            if not offer.done.is_set():
                with offer.failing_alone():
                    offer.watch([(own, seconds) for owner, own, seconds in known if owner is offer])

    def show_progress(self, job: Job, *news: Any) -> None:
        offer, own = self._running[job.key]
        offer.on_progress(own, *news)

    # As `Checkpoints`, it keeps each job's in the folder of its sweep.

    def read(self, job: Job) -> bytes | None:
        offer, own = self._running[job.key]
        return offer.checkpoints.read(own)

    def write(self, job: Job, checkpoint: bytes) -> None:
        offer, own = self._running[job.key]
        if not offer.done.is_set():
            with offer.failing_alone():
                offer.checkpoints.write(own, checkpoint)

    def drop(self, job: Job) -> None:
        """`finish` has done so."""
