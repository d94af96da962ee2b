"""Delivers the ledger to MLflow from a thread of its own, so that MLflow can never stop a sweep."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from sweep.common.environment import prepare_for_mlflow
from sweep.common.own_files import REFIT
from sweep.common.uris import redact
from sweep.results.ledger import Ledger
from sweep.results.model_uploads import ModelUploads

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
        # The methods, and the refit, whose run is in MLflow and ready for its model.
        self._chosen: list[str] = []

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
        if self._runs and not self._thread.is_alive():
            self._upload_models(self._runs)
        if not self._complete:
            self._warn(
                f"Some runs are not in MLflow yet: {self._problem or 'it does not answer'}. "
                "The results are safe in the sweep's folder. Run the same command again to deliver them."
            )

    def _upload_models(self, runs: "MlflowRuns") -> None:
        missing = ModelUploads(runs, self._chosen).run()
        if missing:
            cause = self._cause(next(iter(missing.values())))
            self._warn(
                f"MLflow lacks the model of {', '.join(missing)}: {cause}. "
                "It is safe in the sweep's folder. Run the same command again to deliver it."
            )

    def _cause(self, error: Exception) -> str:
        return redact(str(error), self._uri).strip().partition("\n")[0][:300].rstrip(".")

    def _work(self) -> None:
        while True:
            last_round, pause = self._closing.is_set(), _POLL_SECONDS
            try:
                self._deliver(last_round)
            except Exception as error:
                # A request may have been stored without an answer, so look the runs up afresh.
                self._runs, pause = None, _RETRY_SECONDS
                cause = self._cause(error)
                if self._problem is None and not last_round:
                    self._warn(f"MLflow at {self._uri} is not taking runs, and the sweep goes on: {cause}.")
                self._problem = cause
            if last_round or self._ledger.closed:
                return
            self._closing.wait(pause)

    def _deliver(self, last_round: bool) -> None:
        from sweep.results.mlflow_runs import MlflowRuns

        runs = self._runs = self._runs or MlflowRuns(self._ledger, self._uri, self._experiment)
        if last_round:
            self._finish(runs)
            return
        for method in list(self._ledger.methods):
            self._deliver_trials(runs, method, until=self._closing.is_set)

    def _deliver_trials(self, runs: "MlflowRuns", method: str, until: Callable[[], bool]) -> None:
        for trial in self._ledger.methods[method].finished[self._delivered.get(method, 0) :]:
            if until() or self._ledger.closed:
                return
            runs.deliver_trial(trial)
            self._delivered[method] = self._delivered.get(method, 0) + 1
            self._last_progress = time.monotonic()

    def _finish(self, runs: "MlflowRuns") -> None:
        """One method's failure spares the others, and its parent run is ended all the same."""
        self._problem = None
        interrupted, methods = self._standings is None, list(self._ledger.methods)
        # An interrupted sweep has seconds left, which a backlog of trials would use up.
        for method in methods if interrupted else ():
            with self._noting_failure():
                runs.end_parent(method, interrupted)
        for method in methods:
            if self._ledger.closed:
                return
            with self._noting_failure():
                self._deliver_trials(runs, method, until=lambda: False)
                if self._standings and method in self._standings:
                    runs.deliver_choice(method, self._standings[method])
                    self._chosen.append(method)
                    self._last_progress = time.monotonic()
            with self._noting_failure():
                runs.end_parent(method, interrupted)
        if not interrupted:
            with self._noting_failure():
                self._hand_over(runs)
        if self._problem is None:
            self._complete = True
            return
        with self._noting_failure():
            # A parent may have been stored without an answer, or its end may have been what failed.
            runs.find_runs()
            for method in methods:
                runs.end_parent(method, interrupted)

    def _hand_over(self, runs: "MlflowRuns") -> None:
        name = self._ledger.predicts_with()
        if name == REFIT:
            runs.deliver_refit()
            self._chosen.insert(0, REFIT)
        if name and name in self._chosen:
            runs.mark_predicting(name)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._problem = self._cause(error) or type(error).__name__
