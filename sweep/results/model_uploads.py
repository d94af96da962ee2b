"""The chosen models' way to MLflow, at the end of a sweep.

A server answers an upload only when it has passed the file on to its own store, which can take minutes.
So an upload gets time by its size, for as long as the server answers other requests.
"""

import contextlib
import queue
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from sweep.common.environment import patient_mlflow

if TYPE_CHECKING:
    from sweep.results.mlflow_runs import MlflowRuns

_AT_ONCE = 4
_SILENT_SECONDS = 60
# A file gets this long, and more by its size.
_FILE_SECONDS = 60
_SLOWEST_BYTES_PER_SECOND = 100_000
_POLL_SECONDS = 0.05


class ModelUploads:
    """Its threads are daemons, so that an upload which hangs can be left behind."""

    def __init__(self, runs: "MlflowRuns", methods: list[str]) -> None:
        self._runs = runs
        self._waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
        for method in methods:
            self._waiting.put(method)
        self._missing: dict[str, Exception] = dict.fromkeys(methods, TimeoutError("it does not answer"))
        self._last_answer = time.monotonic()
        # For each model on its way, when its present file is given up.
        self._deadlines: dict[str, float] = {}
        self._over = threading.Event()

    def run(self) -> dict[str, Exception]:
        """The methods whose model did not arrive, each with its cause."""
        uploaders = [
            threading.Thread(target=self._upload, name="uqsweep-mlflow", daemon=True) for _ in range(_AT_ONCE)
        ]
        with patient_mlflow():
            try:
                for thread in (*uploaders, threading.Thread(target=self._ping, daemon=True)):
                    thread.start()
                while any(thread.is_alive() for thread in uploaders) and self._is_worth_waiting():
                    time.sleep(_POLL_SECONDS)
            finally:
                self._over.set()
        return dict(self._missing)

    def _is_worth_waiting(self) -> bool:
        now, deadlines = time.monotonic(), list(self._deadlines.values())
        all_overdue = bool(deadlines) and max(deadlines) < now
        if all_overdue and (self._waiting.empty() or len(deadlines) == _AT_ONCE):
            return False
        return now - self._last_answer < _SILENT_SECONDS

    def _ping(self) -> None:
        while not self._over.wait(_SILENT_SECONDS / 6):
            with contextlib.suppress(Exception):
                self._runs.ping()
                self._last_answer = time.monotonic()

    def _upload(self) -> None:
        while not self._over.is_set():
            try:
                method = self._waiting.get_nowait()
            except queue.Empty:
                return
            try:
                self._allow(method, 0)
                self._runs.deliver_model(method, partial(self._allow, method))
                del self._missing[method]
            except Exception as error:
                self._missing[method] = error
            finally:
                del self._deadlines[method]

    def _allow(self, method: str, size: int) -> None:
        self._deadlines[method] = time.monotonic() + _FILE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
