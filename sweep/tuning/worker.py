"""What runs on a Ray worker."""

import gc
import importlib
import json
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from methods.core.plan import Outcome, TrialPlan
from sweep.common.catalog import stored_method
from sweep.common.plugins import Plugin
from sweep.common.shadowing import hidden_library
from sweep.common.signals import hear_sigterm
from sweep.common.version import __version__
from sweep.tuning.live_curves import posting_curves
from sweep.tuning.ray_workarounds import NoticeBoard


def make_node_check(embedded: bool) -> Callable[[], str | None]:
    """A function that says why this node cannot run our trials.

    It is a closure, and so travels by value: a node without uqsweep can still run it.
    """
    expected, hidden = __version__, hidden_library()
    root = str(Path(__file__).parents[2]) if embedded else None

    def check_node() -> str | None:
        import sys

        # A script's workers have its folder first, where a methods.py would hide ours.
        if root and sys.path[0] != root:
            sys.path.insert(0, root)
        try:
            found = getattr(importlib.import_module("sweep"), "__version__", "unknown")
            if found == expected:
                if "methods.core.descent" not in sys.modules:
                    # A quarter of the imports' time would go to collections that find nothing.
                    gc.disable()
                    importlib.import_module("methods.running.trainable")
                    importlib.import_module("methods.core.descent")
                    gc.freeze()
                    gc.enable()
                return None
            problem = f"has uqsweep {found}"
        except Exception as error:
            if hidden:
                return hidden
            problem = f"lacks uqsweep or one of its dependencies ({error})"
        return (
            f"The node {socket.gethostname()} {problem}. "
            f"Install uqsweep {expected} on every node, then run the same command to resume."
        )

    return check_node


def make_trial_function(check_node: Callable[[], str | None]) -> Callable[[dict[str, Any]], None]:
    """The function that Tune runs.

    Unpickling it imports nothing of ours, and nothing slow.
    """

    def trial(config: dict[str, Any]) -> None:
        from ray import tune

        data = config["data"]
        if problem := check_node():
            tune.report({"broken_node": problem})
        elif config["request"]["workers"] > 1:
            importlib.import_module("sweep.tuning.multi_worker").run_on_workers(config, data, check_node)
        else:
            tune.report(importlib.import_module("sweep.tuning.worker").run_job(config, data, tune.report))

    return trial


def run_job(
    config: dict[str, Any],
    data: Any,
    report: Callable[[dict[str, Any]], None],
    lightning_options: Callable[[], dict[str, Any]] = dict,
) -> dict[str, Any]:
    """Train the jobs that the dispatcher put in `config`. `report` takes every report but the last.

    A report that names no `key` concerns them all.
    """
    import ray
    import torch

    from methods.core.checkpoints import Checkpoints
    from methods.core.devices import UnusableGpu, checked_gpu
    from methods.running.fitting import Trial
    from methods.running.trainable import method_class, reset_worker
    from methods.running.trial import run_cohort

    hear_sigterm()
    work = json.loads(config["job"])
    for plugin in work["plugins"]:
        Plugin(**plugin).load()
    name, jobs = work["method"], work["jobs"]
    entry = stored_method(name, work["is_plug_in"])
    method = method_class(entry)
    reset_worker(TrialPlan(**jobs[0]["plan"]))
    node, gpus = ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()
    device, device_name = torch.device("cpu"), "cpu"
    try:
        if gpus:
            device, device_name = checked_gpu(), f"gpu {gpus[0]}"
    except torch.OutOfMemoryError as error:
        return {"outcome": Outcome("failed", error=f"OutOfMemoryError: {error}", out_of_gpu_memory=True)}
    except UnusableGpu as error:
        # The nodes of Ray's fake cluster, on which an autoscaler is rehearsed, only pretend to have GPUs.
        if not os.environ.get("RAY_FAKE_CLUSTER"):
            cure = "Mend that node's driver or torch, or give --gpus-per-trial 0. The same command resumes."
            return {"broken_node": f"{error} It is GPU {gpus[0]} of Ray's node {node}. {cure}"}
        device_name = f"gpu {gpus[0]} (a fake node's, so on the cpu)"

    def as_trial(job: dict[str, Any], last: Any) -> Trial:
        plan = TrialPlan(**job["plan"])

        def write(saved: bytes) -> None:
            report({"checkpoint": saved, "key": job["key"]})

        def latest_thresholds() -> dict[str, float]:
            return NoticeBoard(work["board"]).read(job["origin"] or name) or plan.pruning_thresholds

        checkpoints = Checkpoints(work["checkpoint_seconds"], write, ray.get(last) if last else None)
        hyperparameters = entry.config(**job["config"])
        return Trial(hyperparameters, plan, checkpoints, latest_thresholds if job["prunable"] else None)

    rows = ray.get(data)
    last_report: dict[str, Any] = {}
    keys = {as_trial(job, last): job["key"] for job, last in zip(jobs, config["checkpoints"], strict=True)}
    resumed = {key: trial.checkpoints.seconds for trial, key in keys.items() if trial.checkpoints.resumed}
    report({"began": {"node": node, "resumed": resumed}, "worker": ray.get_runtime_context().current_actor})

    def finish(trial: Trial) -> None:
        trial.outcome.device = device_name
        last_report.update(outcome=trial.outcome, key=keys.pop(trial))
        if keys:
            report(dict(last_report))

    with posting_curves(NoticeBoard(work["board"]), keys):
        run_cohort(method, list(keys), rows, device, finish, lightning_options)
    if device.type == "cuda":
        # A reused worker would keep its largest trial's memory from the others on this GPU.
        gc.collect()
        torch.cuda.empty_cache()
    return last_report
