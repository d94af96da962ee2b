"""What runs on a Ray worker."""

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from methods.core.plan import TrialPlan
from sweep.common.plugins import Plugin
from sweep.common.signals import hear_sigterm
from sweep.common.version import __version__


def make_node_check(embedded: bool) -> Callable[[], str | None]:
    """A function that says why this node cannot run our trials.

    It is a closure, and so travels by value: a node without uqsweep can still run it.
    """
    expected = __version__
    root = str(Path(__file__).parents[2]) if embedded else None

    def check_node() -> str | None:
        import gc
        import socket
        import sys

        # Ray puts the user's working folder first, where a methods.py would hide ours.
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
        except ImportError as error:
            problem = f"lacks uqsweep or one of its dependencies ({error})"
        return (
            f"The node {socket.gethostname()} {problem}. "
            f"Install uqsweep {expected} on every node, then run the same command to resume."
        )

    return check_node


def make_trial_function(data: Any, check_node: Callable[[], str | None]) -> Callable[[dict[str, str]], None]:
    """The function that Tune runs. `data` is an object reference, so a node fetches the rows once.

    Unpickling it imports nothing of ours, and nothing slow.
    """

    def trial(config: dict[str, str]) -> None:
        from ray import tune

        if problem := check_node():
            tune.report({"broken_node": problem})
        else:
            importlib.import_module("sweep.tuning.worker").run_job(json.loads(config["job"]), data)

    return trial


def run_job(job: dict[str, Any], data: Any) -> None:
    import ray

    hear_sigterm()
    for plugin in job["plugins"]:
        Plugin(**plugin).load()
    if job["workers"]:
        from sweep.tuning.multi_worker import run_on_workers

        run_on_workers(job, data)
    else:
        trainable = importlib.import_module(job["module"]).trainable
        trainable(job["config"] | {"plan": TrialPlan(**job["plan"])}, ray.get(data))
