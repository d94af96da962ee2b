"""Delivers the ledger to MLflow from a thread of its own, so that MLflow can never stop a sweep."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from sweep.common.environment import prepare_for_mlflow
from sweep.common.own_files import REFIT
from sweep.common.uris import redact
from sweep.results.ledger import Ledger, Trial
from sweep.results.mlflow_updates import Curves, Live, Source
from sweep.results.model_uploads import ModelUploads

if TYPE_CHECKING:
    from sweep.results.mlflow_runs import MlflowRuns

_POLL_SECONDS = 0.25
# Trials that end within this time are delivered together.
_ROUND_SECONDS = 1
_RETRY_SECONDS = 5
_STALL_SECONDS = 60
_INTERRUPTED_SECONDS = 5
# Sweeps that run together would each create their experiment.
_CONNECTING = threading.Lock()


class Tracker:
    """`on_connect` hears the experiment's id, on this thread."""

    def __init__(
        self,
        ledger: Ledger,
        uri: str,
        experiment: str,
        source: Source,
        warn: Callable[[str], None],
        on_connect: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._ledger, self._uri, self._experiment, self._source = ledger, uri, experiment, source
        self._warn, self._on_connect = warn, on_connect
        self.experiment_id: str | None = None
        # The latest news of the trials that are training, by method and number.
        self._live: dict[tuple[str, int], Live] = {}
        self._files: dict[str, bytes] = {}
        self._thread = threading.Thread(target=self._work, name="uqsweep-mlflow", daemon=True)
        self._closing = threading.Event()
        self._runs: MlflowRuns | None = None
        self._delivered: dict[str, int] = {}
        self._summary: dict[str, Any] | None = None
        self._last_progress = time.monotonic()
        self._problem: str | None = None
        self._complete = False
        # The methods, and the refit, whose run is in MLflow and ready for its model.
        self._chosen: list[str] = []

    def start(self) -> None:
        if self._thread.ident is None:
            prepare_for_mlflow()
            self._thread.start()

    def show_live(self, method: str, number: int, seconds: float, curves: Curves) -> None:
        self._live[method, number] = Live(seconds, curves)

    def close(self, summary: dict[str, Any] | None, files: dict[str, bytes] | None = None) -> None:
        """Deliver what is left, and `files` for the winner's runs. A sweep cut short has no summary."""
        self._summary, self._files = summary, files or {}
        self._closing.set()
        closed = self._last_progress = time.monotonic()
        if summary is None:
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
            last_round, pause = self._closing.is_set(), _ROUND_SECONDS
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

        with _CONNECTING:
            runs = self._runs = self._runs or MlflowRuns(
                self._ledger, self._uri, self._experiment, self._source
            )
        if self.experiment_id is None:
            self.experiment_id = runs.experiment_id
            if not last_round:
                self._on_connect(runs.experiment_id)
        if last_round:
            self._finish(runs)
            return
        self._deliver_some(runs, self._training(), until=self._closing.is_set)
        for method in list(self._ledger.methods):
            self._deliver_trials(runs, method, until=self._closing.is_set)

    def _training(self) -> list[tuple[Trial, Live | None]]:
        news = [(key, self._live.pop(key)) for key in list(self._live)]
        trials = [(self._ledger.methods[method].trials[number], live) for (method, number), live in news]
        return [(trial, live) for trial, live in trials if trial.state == "running"]

    def _deliver_trials(self, runs: "MlflowRuns", method: str, until: Callable[[], bool]) -> None:
        ended = self._ledger.methods[method].finished[self._delivered.get(method, 0) :]
        sent = self._deliver_some(runs, [(trial, None) for trial in ended], until)
        self._delivered[method] = self._delivered.get(method, 0) + sent

    def _deliver_some(
        self, runs: "MlflowRuns", trials: list[tuple[Trial, Live | None]], until: Callable[[], bool]
    ) -> int:
        """It gives how many it has sent."""
        for start in range(0, len(trials), runs.trials_at_once):
            if until() or self._ledger.closed:
                return start
            runs.deliver_trials(trials[start : start + runs.trials_at_once])
            self._note_progress()
        return len(trials)

    def _note_progress(self) -> None:
        self._last_progress = time.monotonic()

    def _finish(self, runs: "MlflowRuns") -> None:
        """One method's failure spares the others, and its parent run is ended all the same."""
        self._problem = None
        summary = self._summary
        interrupted, methods = summary is None, list(self._ledger.methods)
        # An interrupted sweep has seconds left, which a backlog of trials would use up.
        for method in methods if interrupted else ():
            with self._noting_failure():
                runs.end_parent(method, interrupted)
        with self._noting_failure():
            runs.end_open_trials()
        for method in methods:
            with self._noting_failure():
                self._deliver_trials(runs, method, until=lambda: False)
        # Only now, because the stack's description links to the others' runs.
        for method in methods:
            if self._ledger.closed:
                return
            record = self._ledger.methods[method]
            if summary and record.is_scored and self._delivered.get(method) == len(record.finished):
                with self._noting_failure():
                    runs.deliver_choice(method, summary)
                    self._chosen.append(method)
                    self._note_progress()
            with self._noting_failure():
                runs.end_parent(method, interrupted)
        if summary:
            with self._noting_failure():
                self._hand_over(runs, summary)
        if self._problem is None:
            self._complete = True
            return
        with self._noting_failure():
            # A parent may have been stored without an answer, or its end may have been what failed.
            runs.find_runs()
            for method in methods:
                runs.end_parent(method, interrupted)

    def _hand_over(self, runs: "MlflowRuns", summary: dict[str, Any]) -> None:
        name = self._ledger.predicts_with()
        if name is None or summary["best_method"] not in self._chosen:
            runs.unmark_winner()
            return
        if name == REFIT:
            runs.deliver_refit()
            self._chosen.insert(0, REFIT)
        runs.mark_winner(name, summary)
        runs.deliver_files(name, self._files, self._note_progress)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._problem = self._cause(error) or type(error).__name__
