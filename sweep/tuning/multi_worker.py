"""One trial across several workers, with Ray Train and Lightning's DDP.

Tune never stops such a trial, which would leak its workers. They prune themselves, on one shared decision.
"""

import importlib
import os
import time
import uuid
from typing import Any

import ray

from methods.core.plan import Diverged, Outcome, TrialPlan
from search_spaces.catalog import all_methods
from sweep.common.plugins import Plugin
from sweep.common.signals import hear_sigterm
from sweep.tuning.worker import make_node_check


def train_on_worker(job: dict[str, Any], data: Any) -> Outcome:
    import torch
    from ray.train import get_context
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment
    from ray.train.torch import get_device

    from methods.running.trainable import method_class, reset_worker
    from methods.running.trial import run_trial

    def lightning_options() -> dict[str, Any]:
        # Burn-in and other stages leave some parameters without a gradient.
        strategy = RayDDPStrategy(find_unused_parameters=True)
        return {"strategy": strategy, "plugins": [RayLightningEnvironment()], "devices": "auto"}

    hear_sigterm()
    for plugin in job["plugins"]:
        Plugin(**plugin).load()
    plan = TrialPlan(**job["plan"])
    reset_worker(plan)
    outcome = run_trial(
        method_class(job["method"]),
        all_methods()[job["method"]].config(**job["config"]),
        ray.get(data),
        plan,
        get_device() if job["workers"]["gpus"] else torch.device("cpu"),
        lightning_options if get_context().get_world_size() > 1 else dict,
    )
    # All workers see a divergence together. Any other failure may leave the rest waiting for this one.
    if outcome.error and not outcome.error.startswith(Diverged.__name__):
        raise RuntimeError(outcome.error)
    return outcome


def run_on_workers(job: dict[str, Any], data: Any) -> None:
    # Train notices the workers' end only at a health check.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
    from ray import train, tune
    from ray.train.torch import TorchTrainer

    workers = job["workers"]
    check_node = make_node_check(workers["embedded"])

    def train_loop() -> Any:
        if problem := check_node():
            raise RuntimeError(problem)
        return importlib.import_module("sweep.tuning.multi_worker").train_on_worker(job, data)

    started = time.perf_counter()
    trainer = TorchTrainer(
        train_loop,
        scaling_config=train.ScalingConfig(
            num_workers=workers["count"],
            use_gpu=workers["gpus"] > 0,
            resources_per_worker={"CPU": workers["cpus"]}
            | ({"GPU": workers["gpus"]} if workers["gpus"] else {}),
        ),
        run_config=train.RunConfig(
            name=f"{job['method']}-{uuid.uuid4().hex}",
            storage_path=workers["storage"],
            failure_config=train.FailureConfig(max_failures=2),
        ),
    )
    try:
        outcome = trainer.fit().return_value
    except train.TrainingFailedError as error:
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        last_line = str(cause).strip().rpartition("\n")[2]
        outcome = Outcome("failed", error=last_line, seconds=time.perf_counter() - started)
    tune.report({"outcome": outcome})
