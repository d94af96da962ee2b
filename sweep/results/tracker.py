"""Delivers the ledger to MLflow from a thread of its own, so that MLflow can never stop a sweep."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sweep.common.environment import prepare_for_mlflow
from sweep.common.uris import hide_passwords, redact
from sweep.results.ledger import Ledger

if TYPE_CHECKING:
    from sweep.results.mlflow_runs import MlflowRuns

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 5
_STALL_SECONDS = 60
_INTERRUPTED_SECONDS = 5


class Tracker:
    def __init__(self, ledger: Ledger, uri: str, experiment: str, warn: Callable[[str], None]) -> None:
        self._ledger, self._uri, self._experiment, self._warn = ledger, uri, experiment, warn
        self._thread = threading.Thread(target=self._work, name="uqsweep-mlflow", daemon=True)
        self._closing = threading.Event()
        self._runs: MlflowRuns | None = None
        self._delivered: dict[str, int] = {}
        self._standings: dict[str, dict[str, Any]] | None = None
        self._last_progress = time.monotonic()
        self._problem: str | None = None
        self._complete = False

    def start(self) -> None:
        if self._thread.ident is None:
            prepare_for_mlflow()
            self._thread.start()

    def close(self, standings: dict[str, dict[str, Any]] | None) -> None:
        """Deliver what is left, with each scored method's standing; None if the sweep was cut short."""
        self._standings = standings
        self._closing.set()
        closed = self._last_progress = time.monotonic()
        if standings is None:
            while self._runs and self._thread.is_alive() and time.monotonic() - closed < _INTERRUPTED_SECONDS:
                self._thread.join(_POLL_SECONDS)
            return
        self.start()
        while self._thread.is_alive() and time.monotonic() - self._last_progress < _STALL_SECONDS:
            self._thread.join(_POLL_SECONDS)
        if not self._complete:
            self._warn(
                f"Some runs are not in MLflow yet: {self._problem or 'it does not answer'}. "
                "The results are safe in the sweep's folder. Run the same command again to deliver them."
            )

    def _work(self) -> None:
        while True:
            last_round, pause = self._closing.is_set(), _POLL_SECONDS
            try:
                self._deliver(last_round)
            except Exception as error:
                # A request may have been stored without an answer, so look the runs up afresh.
                self._runs, pause = None, _RETRY_SECONDS
                cause = hide_passwords(str(error), self._uri).strip().partition("\n")[0][:300].rstrip(".")
                if self._problem is None and not last_round:
                    self._warn(
                        f"MLflow at {redact(self._uri)} is not taking runs, and the sweep goes on: {cause}."
                    )
                self._problem = cause
            if last_round or self._ledger.closed:
                return
            self._closing.wait(pause)

    def _deliver(self, last_round: bool) -> None:
        from sweep.results.mlflow_runs import MlflowRuns

        runs = self._runs = self._runs or MlflowRuns(self._ledger, self._uri, self._experiment)
        for name, record in list(self._ledger.methods.items()):
            for trial in record.finished[self._delivered.get(name, 0) :]:
                if self._ledger.closed:
                    return
                runs.deliver_trial(trial)
                self._delivered[name] = self._delivered.get(name, 0) + 1
                self._last_progress = time.monotonic()
        if last_round and not self._ledger.closed:
            for name, standing in (self._standings or {}).items():
                runs.deliver_choice(name, standing)
                self._last_progress = time.monotonic()
            runs.end_parents(interrupted=self._standings is None)
            self._complete = True
