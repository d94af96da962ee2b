"""The executor that runs jobs as Ray Tune trials. Ray starts with the first job, and serves until `close`."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from methods.core.rows import TrialData
from sweep.common.errors import InputError
from sweep.common.signals import interrupting_signals
from sweep.planning.plan import Plan
from sweep.tuning import cluster
from sweep.tuning.checkpoint_files import CheckpointFiles
from sweep.tuning.jobs import JobSource, Running


class RayExecutor:
    """`on_start` is called as Ray starts, and `on_lull` when the last trials run and leave a slot free."""

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        say: Callable[[str], None],
        on_start: Callable[[], None],
        on_lull: Callable[[], None],
    ) -> None:
        self._plan, self._say, self._on_start, self._on_lull = plan, say, on_start, on_lull
        self._checkpoints = CheckpointFiles(plan, folder)
        self._ray = contextlib.ExitStack()
        self._scratch: Path | None = None

    def run(
        self,
        jobs: JobSource,
        watch: Callable[[Running], None] = lambda _: None,
        data: TrialData | None = None,
    ) -> None:
        plan = self._plan
        if not jobs.ready():
            return
        for name, space in plan.spaces.items():
            if space.entry.family == "plug-in" and not plan.options.plugin:
                raise InputError(
                    f"Workers cannot find {name}. Put it in a file, and name that as the plugin."
                )
        cluster.prepare_environment(plan.address)
        from sweep.tuning.dispatcher import Dispatcher
        from sweep.tuning.tuner import run_tuner

        self._on_start()
        if self._scratch is None:
            data_bytes = plan.dataset.train.x.nbytes + plan.dataset.val.x.nbytes
            self._scratch = self._ray.enter_context(cluster.connected(plan.address, data_bytes))
            # Ray has just put in its own handler.
            self._ray.enter_context(interrupting_signals())
        dispatcher = Dispatcher(plan, jobs, self._checkpoints, self._scratch, self._say, watch, self._on_lull)
        with contextlib.closing(dispatcher):
            run_tuner(dispatcher, data or plan.dataset.for_trials(), self._scratch)

    def close(self) -> None:
        self._ray.close()
