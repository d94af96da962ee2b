"""A sweep from its plan to its summary."""

import contextlib
import errno
import importlib
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweep.common.errors import SweepError
from sweep.common.signals import interrupting_signals
from sweep.planning.plan import Plan
from sweep.results.best_models import settle_model
from sweep.results.folder import open_ledger
from sweep.results.ledger import STACK, Ledger
from sweep.results.row_scores import is_scored, write_slices
from sweep.results.summary import build_summary, standings, write_summary
from sweep.results.tracker import Tracker
from sweep.results.trials_table import TrialsFile
from sweep.tuning import cluster
from sweep.tuning.jobs import JobSource
from sweep.views.terminal.progress import Progress
from sweep.views.terminal.screen import Screen


def _import_for_results() -> None:
    """Takes seconds, which are free while the last trials run."""
    for module in ("sweep.results.scoring", "sweep.views.html.page"):
        importlib.import_module(module)


class _Driver:
    """Slow libraries are imported by the step that needs them, so a finished sweep resumes in seconds."""

    def __init__(self, plan: Plan, ledger: Ledger, screen: Screen) -> None:
        self._plan, self._ledger, self._screen = plan, ledger, screen
        self._tracker = Tracker(ledger, plan.tracking_uri, plan.options.experiment or plan.title, screen.warn)
        self._trials_file = TrialsFile(ledger)
        self._ray = contextlib.ExitStack()
        self._scratch: Path | None = None

    def run(self) -> dict[str, Any]:
        ledger, options = self._ledger, self._plan.options
        try:
            for method in ledger.methods:
                settle_model(ledger, method)
            write_slices(ledger.folder, self._plan.dataset.slices)
            with self._ray:
                self._search()
                self._tracker.start()
                if not (options.repeats or options.refit):
                    self._ray.close()
                self._score()
                self._retrain()
            summary = build_summary(ledger)
        except BaseException:
            self._tracker.close(None)
            with contextlib.suppress(OSError):
                self._trials_file.write()
            raise
        self._tracker.close(standings(summary))
        self._trials_file.write()
        summary = write_summary(ledger, summary)

        from sweep.views.html.page import write_report

        write_report(ledger, summary)
        return summary

    def _run_jobs(self, jobs: JobSource, on_step: Callable[[], None]) -> None:
        plan = self._plan
        if not jobs.has_work:
            return
        cluster.prepare_environment(plan.address)
        from sweep.tuning.tune_loop import TuneLoop

        # MLflow creates its database while Ray starts.
        self._tracker.start()
        if self._scratch is None:
            data_bytes = plan.dataset.train.x.nbytes + plan.dataset.val.x.nbytes
            self._scratch = self._ray.enter_context(cluster.connected(plan.address, data_bytes))
            # Ray has just put in its own handler.
            self._ray.enter_context(interrupting_signals())
        TuneLoop(plan, jobs, self._scratch, self._screen.say, on_step, _import_for_results).run()

    def _search(self) -> None:
        from sweep.tuning.scheduler import Scheduler

        def on_step() -> None:
            self._trials_file.refresh()
            progress.refresh()

        with Progress(self._plan, self._ledger, self._screen) as progress:
            self._run_jobs(Scheduler(self._plan, self._ledger, progress.finished, self._screen.warn), on_step)
        self._trials_file.write()

    def _score(self) -> None:
        ledger, plan = self._ledger, self._plan
        if plan.options.stack or STACK in ledger.methods:
            from sweep.results.stack import update_stack

            with warnings.catch_warnings(action="ignore"):
                update_stack(ledger, plan.dataset)
        for rank, method in enumerate(ledger.ranking()):
            record = ledger.methods[method]
            needs_scores = not is_scored(ledger, method) or record.abstain_above != plan.abstain_above
            needs_drivers = rank == 0 and record.drivers is None
            if needs_scores or needs_drivers:
                from sweep.results.scoring import measure_drivers, score_chosen_model

                with warnings.catch_warnings(record=True) as caught:
                    if needs_scores:
                        score_chosen_model(ledger, method, plan.dataset, plan.abstain_above)
                    if needs_drivers:
                        measure_drivers(ledger, method, plan.dataset)
                self._screen.pass_on(caught, f"{method}: ")

    def _retrain(self) -> None:
        ledger, options = self._ledger, self._plan.options
        had_refit = any(record.was_refitted for record in ledger.methods.values())
        if (
            had_refit
            and not options.refit
            and ledger.current_refit() is None
            and (ledger.folder / "refit").exists()
        ):
            self._screen.warn("refit/ holds an earlier winner. Add --refit to train the present one.")
        if options.repeats or options.refit:
            from sweep.tuning.retraining import Retraining

            self._run_jobs(Retraining(self._plan, ledger, self._screen.say), lambda: None)


def run_sweep(plan: Plan, folder: Path, screen: Screen) -> dict[str, Any]:
    """Run or resume the sweep, and return its summary."""
    try:
        with interrupting_signals(), open_ledger(folder, plan) as ledger:
            return _Driver(plan, ledger, screen).run()
    except SystemExit as stop:
        # While it starts, Ray answers SIGTERM with its own handler.
        if stop.code != signal.SIGTERM:
            raise
        raise KeyboardInterrupt from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
            raise
        raise SweepError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Finished trials are kept. "
            "Free some disk space or mend the cause, then run the same command to resume."
        ) from None
