"""Work on a sweep's folder that is no trial, such as scoring. An embedded Ray's workers share it out."""

import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from sweep.common.plugins import LOADED, Plugin
from sweep.data.dataset import Dataset
from sweep.planning.plan import Plan
from sweep.results.best_models import settle_model
from sweep.results.ledger import DraftLedger, Ledger
from sweep.tuning import ray_workarounds

Answer = TypeVar("Answer")
# Each worker gets a copy of the rows. A larger table stays with the driver, whose torch uses every core.
_MOST_BYTES, _MOST_AT_ONCE = 32 << 20, 8


def _has_workers_for(dataset: Dataset) -> bool:
    """Only a Ray that this process started is sure to see the sweep's folder."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and ray_workarounds.started_by_this_process()):
        return False
    size = sum(rows.x.nbytes for rows in (dataset.training, *dataset.held_out.values()))
    return dataset.image_set is None and size <= _MOST_BYTES


def _on_worker(
    step: Callable[[Ledger, Dataset, str], Answer], folder: Path, rows: bytes, method: str, setting: str
) -> tuple[Answer, list[dict[str, Any]]]:
    import torch

    plugins, threads = json.loads(setting)
    for plugin in plugins:
        Plugin(**plugin).load()
    torch.set_num_threads(threads)
    draft = DraftLedger.read(folder)
    return step(draft, pickle.loads(rows), method), draft.lines


def for_each_method(
    step: Callable[[Ledger, Dataset, str], Answer], methods: list[str], ledger: Ledger, plan: Plan
) -> Iterator[Answer]:
    """Each `step(ledger, dataset, method)`, in any order. One that raises on a worker runs again here."""
    if not (methods and _has_workers_for(plan.dataset)):
        yield from (step(ledger, plan.dataset, method) for method in methods)
        return
    import ray

    cores = max(1, int(ray.cluster_resources().get("CPU", 1)))
    at_once = min(len(methods), cores, _MOST_AT_ONCE, plan.options.max_concurrent or cores)
    threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else min(cores // at_once, _MOST_AT_ONCE)
    setting = json.dumps([[vars(LOADED[entry]) for entry in plan.options.plugin], threads])
    # It asks for no CPU, so that it never waits for another sweep's trials.
    task = ray.remote(num_cpus=0, max_retries=0)(_on_worker)
    rows, waiting = ray.put(pickle.dumps(plan.dataset)), list(methods)
    running: dict[Any, str] = {}
    while waiting or running:
        while waiting and len(running) < at_once:
            method = waiting.pop(0)
            running[task.remote(step, ledger.folder.absolute(), rows, method, setting)] = method
        [done], _ = ray.wait(list(running))
        method = running.pop(done)
        try:
            answer, lines = ray.get(done)
        except ray.exceptions.RayError:
            answer, lines = step(ledger, plan.dataset, method), []
        ledger.append_all(lines)
        if method in ledger.methods:
            settle_model(ledger, method)
        yield answer
