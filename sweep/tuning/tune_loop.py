"""One `Tuner.fit` that runs every method's trials, as the scheduler hands them out."""

import collections
import contextlib
import dataclasses
import io
import json
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune

from methods.core.plan import Outcome
from search_spaces.catalog import all_methods
from sweep.common.environment import temporarily
from sweep.common.errors import InputError, SweepError
from sweep.common.plugins import LOADED
from sweep.common.signals import deferred_signals
from sweep.images.storage import absolute
from sweep.planning.plan import Plan
from sweep.tuning import cluster, ray_workarounds
from sweep.tuning.jobs import Job, JobSource
from sweep.tuning.resources import make_request
from sweep.tuning.worker import make_node_check, make_trial_function

_ATTEMPTS = 3
_NODE_CHECK_SECONDS = 2
_WAIT_NOTICE_SECONDS = 30
# How far beyond its present size an autoscaling cluster is asked to grow.
_GROWTH_TRIALS = 8
_TUNE_SETTINGS = {
    # The ledger is our record, so Tune's loggers and snapshots would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # Else Ctrl-C makes `fit` return as if all were well.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The scheduler decides how many trials wait.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


class TuneLoop:
    def __init__(
        self,
        plan: Plan,
        jobs: JobSource,
        scratch: Path,
        say: Callable[[str], None],
        on_step: Callable[[], None],
        on_lull: Callable[[], None],
    ) -> None:
        """`on_lull` is called once, when the last trials are running and a slot is free."""
        self._on_lull: Callable[[], None] | None = on_lull
        self._plan, self._jobs, self._scratch, self._say, self._on_step = (
            plan,
            jobs,
            scratch,
            say,
            on_step,
        )
        self._embedded = ray_workarounds.runs_in(scratch)
        live, growth = cluster.live_nodes(), ray_workarounds.autoscaler_nodes()
        self._request = make_request(plan.options, growth if len(growth) > len(live) else live)
        self._most_slots = self._request.slots(growth)
        if (
            (self._request.workers > 1 or plan.dataset.images is not None)
            and not plan.options.storage
            and (cluster.machine_count() > 1 or len(growth) > len(live))
        ):
            raise InputError(
                "On several machines, images and --workers-per-trial need --storage: "
                "a folder or URI that they share."
            )
        self._plugins = [dataclasses.asdict(LOADED[entry]) for entry in plan.options.plugin]
        for name, space in plan.spaces.items():
            if space.entry.family == "plug-in" and not self._plugins:
                raise InputError(
                    f"Workers cannot find {name}. Put it in a file, and name that as the plugin."
                )
        self._slots = self._limit = -1
        self._next_node_check = 0.0
        self._idle_since = time.monotonic()
        # When each trial was handed out, by Tune's id. A trial holds its slot until Tune has freed its actor.
        self._live: dict[str, float] = {}
        self._unreported: dict[str, Job] = {}
        self._starting: set[str] = set()
        self._exhausted = False
        self._losses: collections.Counter[tuple[str, int]] = collections.Counter()
        self._error: BaseException | None = None

    def run(self) -> None:
        request = self._request
        function = make_trial_function(
            ray.put(self._plan.dataset.for_trials()), make_node_check(self._embedded)
        )
        # Tune does not count Ray Train's workers, so their trial itself asks for next to nothing.
        bundle = {"memory": 1 << 20} if request.workers > 1 else {"CPU": request.cpus, "GPU": request.gpus}
        self._count_slots()
        # For our own `fit` alone, so that a user's later Tuner keeps its loggers.
        settings = temporarily(_TUNE_SETTINGS)
        with deferred_signals(self.stop), ray_workarounds.starting_actors_kept(), settings, _quiet():
            tune.Tuner(
                tune.with_resources(function, tune.PlacementGroupFactory([bundle])),
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(self),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=str(self._scratch),
                    verbose=0,
                    stop=_Stopper(self),
                    callbacks=[_Events(self)],
                ),
            ).fit()
        if self._error:
            raise self._error

    def stop(self, reason: BaseException) -> None:
        self._error = self._error or reason

    @property
    def stopping(self) -> bool:
        return self._error is not None

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Tune would bury our exception in its own, and leave its actors running."""
        try:
            yield
        except Exception as error:
            self.stop(error)

    def _count_slots(self) -> None:
        self._next_node_check = time.monotonic() + _NODE_CHECK_SECONDS
        nodes, cap = cluster.live_nodes(), self._plan.options.max_concurrent
        slots = self._request.slots(nodes)
        # Trials that wait are what makes an autoscaler add nodes.
        wanted = max(slots, min(self._most_slots, 2 * slots + _GROWTH_TRIALS), 1)
        self._limit, slots = min(wanted, cap or wanted), min(slots, cap or slots)
        if slots != self._slots:
            self._slots = slots
            now = f"Running up to {slots} at once" if slots else "Waiting for the cluster to add nodes"
            self._say(f"{now}: a trial takes {self._request}, and Ray has {len(nodes)} node(s).")

    def suggest(self, trial_id: str) -> dict[str, str] | str | None:
        with self._stopping_on_error():
            if not self.stopping and len(self._live) < self._limit:
                job = self._jobs.next_job()
                self._exhausted = job is None
                if job:
                    self._live[trial_id] = time.monotonic()
                    self._unreported[trial_id] = job
                    self._starting.add(trial_id)
                    return {"job": self._as_text(job)}
        return tune.search.Searcher.FINISHED if self.stopping or not self._jobs.has_work else None

    def _as_text(self, job: Job) -> str:
        """Text, because a node that lacks uqsweep could not unpickle our classes."""
        entry, request, workers = all_methods()[job.method], self._request, None
        if request.workers > 1:
            storage = self._plan.options.storage or str(self._scratch / "train")
            workers = {
                "count": request.workers if entry.shardable else 1,
                "cpus": request.cpus,
                "gpus": request.gpus,
                "storage": absolute(storage),
                "embedded": self._embedded,
            }
        return json.dumps(
            dataclasses.asdict(job) | {"module": entry.module, "workers": workers, "plugins": self._plugins}
        )

    def started(self, trial_id: str) -> None:
        self._starting.discard(trial_id)

    def step(self) -> None:
        with self._stopping_on_error():
            self._on_step()
            if self._on_lull and self._exhausted and len(self._live) < self._slots and not self._starting:
                on_lull, self._on_lull = self._on_lull, None
                on_lull()
            if (now := time.monotonic()) >= self._next_node_check:
                self._count_slots()
                if self._live.keys() - self._starting:
                    self._idle_since = now
                elif now - self._idle_since > _WAIT_NOTICE_SECONDS:
                    self._idle_since = now
                    self._say(f"Waiting for a worker with {self._request} to become free, or to start.")

    def receive(self, trial_id: str, report: dict[str, Any]) -> None:
        self._idle_since = time.monotonic()
        with self._stopping_on_error():
            if "broken_node" in report:
                raise SweepError(report["broken_node"])
            # Popped, or Tune would keep every model in memory.
            if outcome := report.pop("outcome", None):
                self._jobs.finish(self._unreported.pop(trial_id), outcome)

    def release(self, trial_id: str, error: BaseException | None = None) -> None:
        self._starting.discard(trial_id)
        seconds = time.monotonic() - self._live.pop(trial_id, 0)
        with self._stopping_on_error():
            if (job := self._unreported.pop(trial_id, None)) and not self.stopping:
                self._lose(job, _cause(error), seconds)

    def _lose(self, job: Job, cause: str, seconds: float) -> None:
        key = (job.method, job.plan.seed)
        self._losses[key] += 1
        if self._losses[key] < _ATTEMPTS:
            self._say(f"{job.method} trial {job.number} lost its worker, and will run again.")
            self._jobs.run_again(job)
        else:
            self._jobs.finish(
                job,
                Outcome("failed", error=f"its worker was lost {_ATTEMPTS} times: {cause}", seconds=seconds),
            )


def _cause(error: BaseException | None) -> str:
    text = str(getattr(error, "cause", None) or error)
    return "its node ran out of memory" if "low on memory" in text or "OOM killer)" in text else text


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Tune prints and logs even with verbose=0."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class _Adapter:
    """Tune pickles its helpers for `Tuner.restore`, which we never call, so the loop stays out."""

    def __init__(self, loop: TuneLoop) -> None:
        super().__init__()
        self._loop = loop

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Adapter":
        return self


class _Searcher(_Adapter, tune.search.Searcher):
    def suggest(self, trial_id: str) -> dict[str, str] | str | None:
        return self._loop.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Events` hears of it, with the cause."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Stopper(_Adapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._loop.stopping


class _Events(_Adapter, tune.Callback):
    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._loop.step()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._loop.started(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._loop.receive(trial.trial_id, result)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._loop.release(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._loop.release(trial.trial_id, trial.get_pickled_error() or trial.get_error())
