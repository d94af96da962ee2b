"""One trial across several workers, with Ray Train and Lightning's DDP.

The workers prune themselves, on one shared decision. The first of them speaks for all.
"""

import importlib
import json
import os
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from ray.exceptions import RayActorError
from ray.util.queue import Queue

from methods.core.plan import Diverged, Outcome
from sweep.tuning.resources import Request
from sweep.tuning.worker import run_job


def train_on_worker(config: dict[str, Any], data: Any, reports: Queue) -> dict[str, Any]:
    from ray.train import get_context
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    def lightning_options() -> dict[str, Any]:
        # Burn-in and other stages leave some parameters without a gradient.
        strategy = RayDDPStrategy(find_unused_parameters=True)
        return {"strategy": strategy, "plugins": [RayLightningEnvironment()], "devices": "auto"}

    report = reports.put if get_context().get_world_rank() == 0 else lambda _: None
    last_report = run_job(config, data, report, lightning_options)
    if "broken_node" in last_report:
        reports.put(last_report)
        raise RuntimeError(last_report["broken_node"])
    # All workers see a divergence together. Any other failure may leave the rest waiting for this one.
    error = last_report["outcome"].error
    if error and not error.startswith(Diverged.__name__):
        raise RuntimeError(error)
    return last_report


def run_on_workers(config: dict[str, Any], data: Any, check_node: Callable[[], str | None]) -> None:
    # Train notices the workers' end only at a health check.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
    from ray import train, tune
    from ray.train.torch import TorchTrainer

    job, request = json.loads(config["job"]), config["request"]
    # Train's own reports need every worker at once, and each worker's clock says when a checkpoint is due.
    reports = Queue(actor_options={"num_cpus": 0})

    def train_loop() -> Any:
        if problem := check_node():
            reports.put({"broken_node": problem})
            raise RuntimeError(problem)
        return importlib.import_module("sweep.tuning.multi_worker").train_on_worker(config, data, reports)

    def pass_on_reports() -> None:
        for report in iter(reports.get, None):
            tune.report(report)

    trainer = TorchTrainer(
        train_loop,
        scaling_config=train.ScalingConfig(
            num_workers=request["workers"],
            use_gpu=request["gpus"] > 0,
            resources_per_worker=Request(request["cpus"], request["gpus"]).bundle,
        ),
        run_config=train.RunConfig(
            name=f"{job['method']}-{uuid.uuid4().hex}", storage_path=job["train_storage"]
        ),
    )
    started, messenger = time.perf_counter(), threading.Thread(target=pass_on_reports, daemon=True)
    messenger.start()
    try:
        last_report = trainer.fit().return_value
    except train.TrainingFailedError as error:
        failures = list(getattr(error, "worker_failures", {}).values()) or [error]
        for failure in failures:
            # The driver runs the trial again, from its checkpoint.
            lost = getattr(failure, "health_check_failure", failure)
            if isinstance(lost, RayActorError):
                raise lost from None
        last_line = str(failures[0]).strip().rpartition("\n")[2]
        last_report = {"outcome": Outcome("failed", error=last_line, seconds=time.perf_counter() - started)}
    finally:
        reports.put(None)
        messenger.join()
    tune.report(last_report)
