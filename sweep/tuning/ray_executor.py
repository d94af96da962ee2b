"""The executor that runs jobs as Ray Tune trials. Ray starts with the first job, and serves until `close`."""

import contextlib
import importlib
from collections.abc import Callable
from pathlib import Path

from sweep.common.errors import InputError
from sweep.common.signals import interrupting_signals
from sweep.planning.plan import Plan
from sweep.results.mlflow_updates import Curves
from sweep.tuning import cluster
from sweep.tuning.checkpoint_files import CheckpointFiles, Checkpoints
from sweep.tuning.jobs import Job, JobData, JobSource, Running, data_by_job
from sweep.tuning.live_curves import CurveReader


class RayExecutor:
    """`on_start` is called as Ray starts, and `on_progress` with the news of a job that is training."""

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        say: Callable[[str], None],
        on_start: Callable[[], None],
        on_progress: Callable[[Job, float, Curves], None],
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self._plan, self._say, self._on_start = plan, say, on_start
        self._curves = CurveReader(on_progress)
        self._checkpoints = checkpoints or CheckpointFiles(plan, folder)
        self._ray = contextlib.ExitStack()
        self._scratch: Path | None = None

    def run(
        self,
        jobs: JobSource,
        watch: Callable[[Running], None] = lambda _: None,
        data: JobData | None = None,
    ) -> None:
        plan = self._plan
        if not jobs.ready():
            return
        for name, space in plan.spaces.items():
            if space.entry.is_plug_in and not plan.options.plugin:
                raise InputError(
                    f"Workers cannot find {name}. Put it in a file, and name that as the plugin."
                )
        if self._scratch is None:
            self._scratch = self._start()
        from sweep.tuning.dispatcher import Dispatcher
        from sweep.tuning.tuner import run_tuner

        def watch_all(running: Running) -> None:
            watch(running)
            self._curves.read(dispatcher.board, running)

        data_of = data_by_job(data or plan.dataset.for_trials())
        dispatcher = Dispatcher(plan, jobs, self._checkpoints, self._scratch, self._say, watch_all, data_of)
        with contextlib.closing(dispatcher):
            run_tuner(dispatcher, self._scratch)

    def _start(self) -> Path:
        def before_ray() -> None:
            # Before the MLflow thread's imports, with which these could deadlock.
            importlib.import_module("sweep.tuning.tuner")
            self._on_start()

        plan = self._plan
        cluster.prepare_environment(plan.address)
        built_in = [name for name, space in plan.spaces.items() if not space.entry.is_plug_in]
        preload = cluster.Preload(
            modules=[f"methods.{name}" for name in built_in],
            threads=plan.threads_per_trial,
            runs_users_code=bool(plan.options.plugin),
        )
        data_bytes = plan.dataset.train.x.nbytes + plan.dataset.val.x.nbytes
        scratch = self._ray.enter_context(cluster.connected(plan.address, data_bytes, preload, before_ray))
        # Ray has just put in its own handler.
        self._ray.enter_context(interrupting_signals())
        return scratch

    def close(self) -> None:
        self._ray.close()
