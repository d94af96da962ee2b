"""A sweep from its plan to its summary."""

import contextlib
import functools
import importlib
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweep.api.isolation import IsolatedJobs, is_disk_error, noting_error
from sweep.api.judging import judge_models
from sweep.common.errors import SweepError
from sweep.common.own_files import REPORT
from sweep.common.signals import interrupting_signals
from sweep.common.uris import redact
from sweep.planning.plan import Plan
from sweep.planning.tracking_uri import runs_page
from sweep.results.best_models import new_best_model, settle_model
from sweep.results.damage import has_whole_refit, is_whole_model, mend_tables
from sweep.results.folder import open_ledger
from sweep.results.ledger import STACK, Ledger
from sweep.results.mlflow_updates import Curves, Source
from sweep.results.row_scores import is_scored, write_slices
from sweep.results.summary import build_summary, write_summary
from sweep.results.tracker import Tracker
from sweep.results.trials_table import TrialsFile
from sweep.tuning.jobs import Executor, Job, Running
from sweep.tuning.ray_executor import RayExecutor
from sweep.tuning.rebuilding import Rebuilding
from sweep.views.terminal.leaderboard import show_runs
from sweep.views.terminal.progress import Progress
from sweep.views.terminal.screen import Screen

# It takes the arguments of `RayExecutor`.
NewExecutor = Callable[..., Executor]


def _source(plan: Plan) -> Source:
    dataset, data = plan.dataset, plan.options.data
    place = redact(str(data)) if isinstance(data, str | Path) else "a DataFrame"
    # The lengths that MLflow's tables hold.
    return Source(dataset.name[:250] or "data", dataset.content_hash[:32], place)


class _Driver:
    """Slow libraries are imported by the step that needs them, so a finished sweep resumes in seconds."""

    def __init__(self, plan: Plan, ledger: Ledger, screen: Screen, new_executor: NewExecutor) -> None:
        self._plan, self._ledger, self._screen = plan, ledger, screen
        experiment = plan.options.experiment or plan.title
        self._tracker = Tracker(
            ledger, plan.tracking_uri, experiment, _source(plan), screen.warn, self._show_runs
        )
        self._trials_file = TrialsFile(ledger)
        self._errors: dict[str, str] = {}
        self._executor: Executor = new_executor(
            plan, ledger.folder, screen.say, self._use_the_wait, self._show_live
        )

    def _show_runs(self, experiment_id: str) -> None:
        uri = self._plan.tracking_uri
        show_runs(runs_page(uri, experiment_id, self._ledger.metric), uri, self._screen.say)

    def _show_live(self, job: Job, seconds: float, curves: Curves) -> None:
        self._tracker.show_live(job.method, job.number, seconds, curves)

    def _use_the_wait(self) -> None:
        """The first worker is seconds away."""
        importlib.import_module("sweep.views.html.page")
        self._tracker.start()

    def run(self) -> dict[str, Any]:
        ledger = self._ledger
        try:
            for method in ledger.methods:
                settle_model(ledger, method)
            write_slices(ledger.folder, self._plan.dataset.slices)
            with contextlib.closing(self._executor):
                self._search()
                self._rebuild()
                self._tracker.start()
                self._errors = judge_models(ledger, self._plan, self._screen.warn)
                self._retrain()
            if self._errors != ledger.errors:
                ledger.append("errors", errors=self._errors)
            self._trials_file.write()
            summary = write_summary(ledger, build_summary(ledger))
            files = self._draw(summary)
        except BaseException:
            self._tracker.close(None)
            with contextlib.suppress(OSError):
                self._trials_file.write()
            raise
        self._tracker.close(summary, files)
        self._trials_file.write()
        if self._tracker.experiment_id:
            summary["runs_page"] = runs_page(
                self._plan.tracking_uri, self._tracker.experiment_id, ledger.metric
            )
        return write_summary(ledger, summary)

    def _draw(self, summary: dict[str, Any]) -> dict[str, bytes]:
        """Write the report, and give the files that MLflow shows with the winner."""
        from sweep.views.html.page import write_report
        from sweep.views.html.predictions import calibration_plot

        ledger, winner = self._ledger, summary["best_method"]
        write_report(ledger, summary)
        report = ledger.folder / REPORT
        files = {report.name: report.read_bytes()} if report.exists() else {}
        plot = calibration_plot(ledger, winner) if winner and is_scored(ledger, winner) else None
        return files | ({"calibration.png": plot} if plot else {})

    def _search(self) -> None:
        from sweep.tuning.scheduler import Scheduler

        def watch(running: Running) -> None:
            self._trials_file.refresh()
            progress.refresh(running)

        plan, ledger = self._plan, self._ledger
        with Progress(plan, ledger, self._screen) as progress:
            keeping = functools.partial(new_best_model, ledger)
            self._executor.run(Scheduler(plan, ledger, keeping, progress.finished, self._screen.say), watch)
        self._trials_file.write()

    def _rebuild(self) -> None:
        """The stack is mixed again from its members, and scores are rewritten by the next step."""
        ledger = self._ledger
        mend_tables(ledger)
        trained = [method for method in ledger.ranking() if method != STACK]
        damaged = [method for method in trained if not is_whole_model(ledger.folder / method / "model")]
        if damaged:
            self._executor.run(IsolatedJobs(Rebuilding(self._plan, ledger, damaged, self._screen.say)))

    def _retrain(self) -> None:
        plan, ledger = self._plan, self._ledger
        if not (plan.options.repeats or plan.options.refit):
            return
        from sweep.tuning.retraining import Refit, Repeats

        if plan.options.refit and ledger.ranking() and not has_whole_refit(ledger):
            refit = None
            # It reads the winner's model, which may be past rebuilding.
            with noting_error(self._errors, "retraining", "its start"):
                refit = Refit(plan, ledger, self._screen.say)
            if refit:
                self._executor.run(IsolatedJobs(refit), data=refit.data)
        self._executor.run(IsolatedJobs(Repeats(plan, ledger, self._screen.say)))


def run_sweep(
    plan: Plan, folder: Path, screen: Screen, new_executor: NewExecutor | None = None
) -> dict[str, Any]:
    """Run or resume the sweep, and return its summary."""
    try:
        with interrupting_signals(), open_ledger(folder, plan) as ledger:
            return _Driver(plan, ledger, screen, new_executor or RayExecutor).run()
    except SystemExit as stop:
        # While it starts, Ray answers SIGTERM with its own handler.
        if stop.code != signal.SIGTERM:
            raise
        raise KeyboardInterrupt from None
    except OSError as error:
        if not is_disk_error(error):
            raise
        raise SweepError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Finished trials are kept. "
            "Free some disk space or mend the cause, then run the same command to resume."
        ) from None
