"""Imports what the workers of an embedded Ray need, once, and forks each worker. Linux only.

It works while Ray starts. After that a new worker costs no imports, and all share the libraries' memory.
Run as `python fork_server.py --socket=PATH FD MODULE…`. `fork_client` is the other end.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any
from unittest import mock

# Given as a module, it stands for `_import_bare_torchmetrics`.
BARE_TORCHMETRICS = "bare-torchmetrics"
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")


def _import_bare_torchmetrics() -> None:
    """Lightning imports it, and it would spend over a second on plots and on metrics of sound and images."""
    from lightning_utilities.core.imports import RequirementCache

    is_installed = RequirementCache.__bool__

    def is_wanted(cache: Any) -> bool:
        return cache.requirement not in ("matplotlib", "scipy", "torchvision") and is_installed(cache)

    with mock.patch.object(RequirementCache, "__bool__", is_wanted):
        importlib.import_module("torchmetrics")


def _has_opened_a_gpu() -> bool:
    """CUDA does not survive a fork."""
    return any(os.path.realpath(entry).startswith(_GPU_DEVICES) for entry in Path("/proc/self/fd").iterdir())


def _end_with(client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        client.recv(1)
    os._exit(1)


def _become_worker(client: socket.socket) -> None:
    """Take on all that Ray gave the process that it started, and run that one's command."""
    _, streams, _, _ = socket.recv_fds(client, 1, 2)
    request = json.loads(client.makefile("rb").readline())
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
        os.close(stream)
    os.setpgid(0, 0)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    with contextlib.suppress(OSError):
        # So that a machine which runs out of memory loses a worker, and not the driver.
        Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{request['pid']}/oom_score_adj").read_text())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Else every worker would draw the same numbers.
    importlib.import_module("numpy.random").seed()
    importlib.import_module("torch").default_generator.seed()
    client.sendall(b"+")
    threading.Thread(target=_end_with, args=[client], daemon=True).start()
    sys.argv = request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def serve(listener: socket.socket, modules: list[str]) -> None:
    """If it ends, for whatever cause, each worker starts in Ray's own way."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    gc.disable()
    for module in modules:
        if module == BARE_TORCHMETRICS:
            _import_bare_torchmetrics()
        else:
            importlib.import_module(module)
    if _has_opened_a_gpu():
        return
    # A collection would write to every page, and so end their sharing.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            _become_worker(client)
            return
        client.close()


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:])
