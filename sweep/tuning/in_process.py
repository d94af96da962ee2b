"""The executor that needs no Ray: it runs each job in this process, one after another."""

from collections.abc import Callable

import torch

from methods.core.rows import TrialData
from methods.running.trainable import method_class
from methods.running.trial import run_trial
from search_spaces.catalog import all_methods
from sweep.planning.plan import Plan
from sweep.tuning.jobs import JobSource, Running


class InProcessExecutor:
    def __init__(self, plan: Plan, device: str = "cpu") -> None:
        self._data, self._device = plan.dataset.for_trials(), torch.device(device)

    def run(
        self,
        jobs: JobSource,
        watch: Callable[[Running], None] = lambda _: None,
        data: TrialData | None = None,
    ) -> None:
        data = data or self._data
        while ready := jobs.ready():
            job = jobs.next_job(next(iter(ready)))
            config = all_methods()[job.method].config(**job.config)
            jobs.finish(job, run_trial(method_class(job.method), config, data, job.plan, self._device))
            watch([])

    def close(self) -> None:
        """It holds nothing."""
