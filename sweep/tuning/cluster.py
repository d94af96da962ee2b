"""Starting a private Ray, or joining a cluster."""

import contextlib
import gc
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweep.common.errors import InputError, SweepError
from sweep.common.signals import children_deaf_to_sigterm
from sweep.tuning import fork_client, fork_server, janitor, ray_workarounds
from sweep.tuning.resources import Node

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Else Ray answers a SIGTERM during its start with a stack dump, and aborts seconds later.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
# Ray reads its token once in a process, so every embedded Ray of this process must have the same.
_TOKEN = secrets.token_hex(32)
# Ray's sockets need a short path.
_LONGEST_TEMPORARY_ROOT = 24
_OBJECT_STORE_BYTES = 512 << 20
_WORKERS_MODULES = (
    "ray.tune",
    "methods.running.trainable",
    "methods.core.descent",
    "sweep.tuning.worker",
    "sweep.api.judging",
    "sweep.results.stack",
)


@dataclass(frozen=True)
class Preload:
    """What an embedded Ray's workers are born with, beyond what every trial needs."""

    modules: Sequence[str] = ()
    # NumPy and OpenMP size their pools when they are imported.
    threads: int = 1
    runs_users_code: bool = True


def prepare_environment(address: str | None) -> None:
    """Call this before Ray is imported."""
    os.environ.update(_ALWAYS)
    ray = sys.modules.get("ray")
    if address is None and not (ray and ray.is_initialized()):
        # Loopback alone, and a token that keeps this machine's other users out.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)
        # A worker registers only after the fork server's imports, which a shared disk can make slow.
        os.environ.setdefault("RAY_worker_register_timeout_seconds", "900")


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    root = tempfile.gettempdir()
    folder = tempfile.mkdtemp(
        prefix="uq-", dir=root if len(os.fsencode(root)) <= _LONGEST_TEMPORARY_ROOT else "/tmp"
    )
    with children_deaf_to_sigterm():
        waiting_janitor = subprocess.Popen(
            [sys.executable, "-P", janitor.__file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A copy: exec fails with "Bad address" if another thread's import changes the live one.
            env=dict(os.environ),
            # So that it outlives a signal to our process group.
            start_new_session=True,
        )
    with waiting_janitor:
        yield Path(folder)


@contextlib.contextmanager
def _fork_server(scratch: Path, preload: Preload) -> Iterator[list[str]]:
    """It gives the words that go before a worker's script. Only on Linux is a fork safe."""
    if sys.platform != "linux":
        yield []
        return
    address = str(scratch / "fork")
    modules = [] if preload.runs_users_code else [fork_server.BARE_TORCHMETRICS]
    modules += [*_WORKERS_MODULES, *preload.modules]
    with socket.socket(socket.AF_UNIX) as listener, children_deaf_to_sigterm():
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        # The janitor knows it by --socket.
        arguments = [f"--socket={address}", str(listener.fileno()), *modules]
        server = subprocess.Popen(
            [sys.executable, "-P", fork_server.__file__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"OMP_NUM_THREADS": str(preload.threads), **os.environ},
            pass_fds=[listener.fileno()],
        )
    try:
        yield ["-I", "-S", fork_client.__file__, address]
    finally:
        server.kill()
        server.wait()


def _join(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    try:
        # Ray itself would retry a wrong address for minutes.
        if port.isdigit() and "://" not in address:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {cause}. Check --address or RAY_ADDRESS; if the "
            "cluster has a token, set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from None


@contextlib.contextmanager
def connected(
    address: str | None,
    data_bytes: int,
    preload: Preload | None = None,
    before_ray: Callable[[], None] = lambda: None,
) -> Iterator[Path]:
    """Ray, and a scratch folder. A Ray session that the user started is used, and left running.

    `before_ray` is for slow imports: the workers' own have begun by then.
    """
    is_running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    with _scratch_folder() as scratch, contextlib.ExitStack() as stack:
        launcher = []
        if address is None and not is_running:
            launcher = stack.enter_context(_fork_server(scratch, preload or Preload()))
        before_ray()
        if not is_running:
            stack.callback(_shut_down)
            with ray_workarounds.drivers_path_only():
                if address is not None:
                    _join(address)
                else:
                    _start_embedded(scratch, data_bytes, launcher)
        yield scratch


def _shut_down() -> None:
    """Ray ends the process if another thread touches it while it shuts down.

    A garbage collection in the MLflow thread would, by finalising the handles that Tune leaves behind.
    """
    import ray

    gc.collect()
    collecting = gc.isenabled()
    gc.disable()
    try:
        with ray_workarounds.servers_killed_at_once():
            ray.shutdown()
    finally:
        if collecting:
            gc.enable()


def _start_embedded(scratch: Path, data_bytes: int, launcher: list[str]) -> None:
    import ray

    try:
        with children_deaf_to_sigterm(), ray_workarounds.private_start(scratch, launcher) as keywords:
            ray.init(
                "local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                object_store_memory=_OBJECT_STORE_BYTES + 2 * data_bytes,
                **keywords,
            )
    except Exception as error:
        raise SweepError(f"Ray did not start: {' '.join(str(error).split())[:400]}") from error


def live_nodes() -> list[Node]:
    import ray

    nodes = []
    for node in sorted(ray.nodes(), key=lambda node: node["NodeID"]):
        if node["Alive"]:
            cpus, gpus = (node["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))
            nodes.append(Node(cpus, gpus, node["NodeID"], node["NodeManagerHostname"]))
    return nodes
