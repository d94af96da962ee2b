"""Every use of Ray's private parts. If Ray drops one that is patched, its workaround does nothing."""

import contextlib
import json
import pickle
import pkgutil
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock


def _patched(target: str, replacement: Any) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    with contextlib.suppress(ImportError, AttributeError):
        stack.enter_context(mock.patch(target, replacement))
    return stack


@contextlib.contextmanager
def private_start(folder: Path, launcher: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Around an embedded `ray.init`. It gives the keywords that put Ray's files in `folder`.

    Even without a dashboard, Ray's API server asks the cloud providers' metadata addresses. And Ray reads
    its loopback switch at import, which may have been before we set it. Its autoscaler, its reader of logs
    and its dashboard's agent would each spend a second on imports, and serve nothing here.

    Args:
        launcher: Python's arguments, before those with which it would start a worker.
    """
    setup_script = re.compile(r'"[^"]*setup_worker\.py"|\S*setup_worker\.py')

    # `ray.init` would wait for workers that are started ahead.
    values = {"--num_prestart_python_workers": "0"}
    added = []
    if launcher:
        # The raylet insists on an agent. The last word lets the janitor find this idle one.
        idle = [sys.executable, "-I", "-S", "-c", "import signal; signal.pause()", f"--for={folder}/r"]
        values["--dashboard_agent_command"] = subprocess.list2cmdline(idle)
        # Each says that the agent has no such port. A later flag overrides an earlier one.
        ports = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
        added = [f"--{port}=-1" for port in ports]

    def changed(flag: str) -> str:
        name = flag.partition("=")[0]
        if name == "--python_worker_command":
            return setup_script.sub(lambda found: f"{subprocess.list2cmdline(launcher)} {found[0]}", flag)
        return f"{name}={values[name]}" if name in values else flag

    def start(original: Callable[..., Any], command: list[str], *rest: Any, **keywords: Any) -> Any:
        if Path(command[0]).stem == "raylet":
            command = [*map(changed, command), *added]
        return original(command, *rest, **keywords)

    unpatched = contextlib.nullcontext()
    with (
        _wrapped("ray._private.services.start_ray_process", start),
        _patched("ray._private.node.Node.start_monitor", lambda node: None),
        _patched("ray._private.node.Node.start_log_monitor", lambda node: None),
        _patched("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None),
        # Ray would import a web server, only to choose the flags of the agent that we replace.
        _patched("ray._private.utils.get_dashboard_dependency_error", ImportError) if launcher else unpatched,
        _patched("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        # Ray opens its folder to all users, so it gets one inside ours.
        yield {"_temp_dir": str(folder / "r")}


def drivers_path_only() -> contextlib.ExitStack:
    """Around `ray.init`, which puts the working folder first on every worker's path.

    A user's lightning.py or random.py there would hide the library. Workers get it only if the driver has it.
    """

    def serialize(original: Callable[..., bytes], job_config: Any) -> bytes:
        ours = {Path(entry).resolve() for entry in sys.path}
        with contextlib.suppress(AttributeError):
            folders = job_config._py_driver_sys_path
            folders[:] = [folder for folder in folders if Path(folder).resolve() in ours]
        return original(job_config)

    return _wrapped("ray.job_config.JobConfig._serialize", serialize)


def servers_killed_at_once() -> contextlib.ExitStack:
    """Around `ray.shutdown`, which would wait a second for each server that is deaf to SIGTERM."""
    return _patched("ray._private.services.ConsolePopen.terminate", subprocess.Popen.kill)


def runs_in(folder: Path) -> bool:
    """Whether Ray is the one that `private_start` put in `folder`."""
    import ray

    return any(Path(node["RayletSocketName"]).is_relative_to(folder) for node in ray.nodes())


def started_by_this_process() -> bool:
    """Whether Ray is a private one, ours or the user's own, to which no node will be added."""
    with contextlib.suppress(ImportError, AttributeError):
        from ray._private import worker

        return worker._global_node.is_head()
    return False


def error_of(trial: Any) -> BaseException:
    """What ended a Tune trial. Its own getters look in storage, which the file reaches only at a snapshot."""
    try:
        return pickle.loads(Path(trial.pickled_error_file).read_bytes())
    except Exception:
        return RuntimeError("Ray gave no cause")


class NoticeBoard:
    """Small values that the driver posts for running trials, in Ray's key-value store.

    Tune cannot send a running trial anything, and an actor for it would cost every sweep a process.
    """

    def __init__(self, name: str) -> None:
        from ray.experimental import internal_kv

        self.name, self._store = name, internal_kv

    def post(self, key: str, value: Any) -> None:
        self._store._internal_kv_put(f"{self.name}/{key}", json.dumps(value), namespace="uqsweep")

    def read(self, key: str) -> Any:
        return json.loads(self._store._internal_kv_get(f"{self.name}/{key}", namespace="uqsweep") or "null")

    def clear(self) -> None:
        self._store._internal_kv_del(f"{self.name}/", del_by_prefix=True, namespace="uqsweep")


_CONTROLLER = "ray.tune.execution.tune_controller.TuneController"


def _wrapped(target: str, wrapper: Callable[..., Any]) -> contextlib.ExitStack:
    """Patch a method with `wrapper(original, self, ...)`."""
    try:
        original = pkgutil.resolve_name(target)
    except (ImportError, AttributeError):
        return contextlib.ExitStack()
    return _patched(target, lambda *arguments, **keywords: wrapper(original, *arguments, **keywords))


def _reuse_unless_starting(reuse: Callable[..., bool], controller: Any, trial: Any) -> bool:
    """Tune hands a freed actor to a waiting trial, and discards the actor that was starting for that trial.

    With slow imports and short trials, no second actor would ever get to work.
    """
    with contextlib.suppress(AttributeError, KeyError):
        own_actor = controller._trial_to_actor[trial]
        if trial not in controller._resetting_trials and controller._actor_manager.is_actor_started(
            own_actor
        ):
            return False
    return reuse(controller, trial)


def _keep_freed_actor(_: Callable[..., bool], cache: Any, request: Any, actor: Any) -> bool:
    """Tune discards a freed actor whenever a trial with other resources is waiting.

    Its successor then waits too, so on a mixed cluster every trial would pay for a new process.
    """
    cache._cached_objects[request].append(actor)
    cache._num_cached_objects += 1
    return True


class TuneControl:
    """Withdraws single trials, and decides how long a freed actor is kept."""

    def __init__(self) -> None:
        self._to_withdraw: set[str] = set()

    def withdraw(self, trial_id: str) -> None:
        """Of a trial that has no worker yet. Tune would wait for one for ever."""
        self._to_withdraw.add(trial_id)

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        """Around `Tuner.fit`."""
        with (
            _wrapped(f"{_CONTROLLER}._maybe_reuse_cached_actor", _reuse_unless_starting),
            _wrapped(f"{_CONTROLLER}.on_step_end", self._end_step),
            _wrapped("ray.tune.utils.object_cache._ObjectCache.cache_object", _keep_freed_actor),
            # Tune's last snapshot would pickle every trial, for a `Tuner.restore` that we never call.
            _patched(f"{_CONTROLLER}._get_trial_checkpoints", lambda controller: {}),
        ):
            yield

    def _end_step(self, end_step: Callable[..., None], controller: Any) -> None:
        import ray

        withdrawn, self._to_withdraw = self._to_withdraw, set()
        for trial in [trial for trial in controller.get_live_trials() if trial.trial_id in withdrawn]:
            if trial.status == "PENDING":
                if trial in controller._staged_trials:
                    controller._unstage_trial_with_resources(trial)
                controller.stop_trial(trial)
            elif trial.temporary_state.ray_actor:
                # It got a worker in this very step.
                ray.kill(trial.temporary_state.ray_actor)
        # A freed actor is offered to the next trial. If none takes it, it ends, and so frees its node.
        if controller._actor_cache.num_cached_objects:
            controller._maybe_update_trial_queue()
            controller._maybe_add_actors()
            controller._cleanup_cached_actors(force_all=True)
        end_step(controller)
