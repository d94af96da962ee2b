"""The executor that needs no Ray: it runs each job in this process, one cohort after another."""

from collections.abc import Callable

import torch

from methods.running.fitting import Trial
from methods.running.trainable import method_class
from methods.running.trial import run_cohort
from sweep.common.catalog import find_method
from sweep.planning.plan import Plan
from sweep.tuning.jobs import Job, JobData, JobSource, Running, data_by_job, next_cohort


class InProcessExecutor:
    def __init__(self, plan: Plan, device: str = "cpu") -> None:
        self._data, self._device = plan.dataset.for_trials(), torch.device(device)
        self._plugins = plan.options.plugin

    def run(
        self,
        jobs: JobSource,
        watch: Callable[[Running], None] = lambda _: None,
        data: JobData | None = None,
    ) -> None:
        running: dict[Trial, Job] = {}

        def finish(trial: Trial) -> None:
            jobs.finish(running.pop(trial), trial.outcome)
            watch([])

        while ready := jobs.ready():
            method = next(iter(ready))
            entry = find_method(method, self._plugins)
            for job in next_cohort(jobs, method, self._device.type != "cpu"):
                running[Trial(entry.config(**job.config), job.plan)] = job
            rows = data_by_job(data or self._data)(job)
            run_cohort(method_class(entry), list(running), rows, self._device, finish)

    def close(self) -> None:
        """It holds nothing."""
