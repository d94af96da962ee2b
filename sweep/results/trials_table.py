"""trials.csv."""

import time

import pandas as pd

from methods.core.metrics import ABSTENTION_METRICS, METRICS
from sweep.common.files import replace_file
from sweep.common.own_files import TRIALS
from sweep.results.ledger import Ledger
from sweep.tables.write import csv_text

_COLUMNS = ["method", "trial", "state", "seed", "epochs", "seconds", "node", "device", "run_id", "error"]


def trials_frame(ledger: Ledger) -> pd.DataFrame:
    """A row for each trial that has ended."""
    hyperparameters = dict.fromkeys(name for record in ledger.methods.values() for name in record.space)
    metrics = METRICS + ABSTENTION_METRICS if ledger.launch.get("abstain_above") else METRICS
    rows = [
        vars(trial)
        | {"trial": trial.number}
        | {f"val_{key}": value for key, value in trial.val.items()}
        | trial.config
        for record in ledger.methods.values()
        for trial in sorted(record.finished, key=lambda trial: trial.number)
    ]
    # As objects, whole numbers stay whole beside another method's empty cells.
    return pd.DataFrame(
        rows, columns=[*_COLUMNS, *(f"val_{key}" for key in metrics), *hyperparameters], dtype=object
    )


class TrialsFile:
    """Keeps trials.csv current, in a bounded share of the driver's time."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._written_events = -1
        self._next_write = 0.0

    def refresh(self) -> None:
        if self._ledger.events != self._written_events and time.monotonic() >= self._next_write:
            self.write()

    def mend(self) -> None:
        """Write it only if it lacks a trial."""
        path = self._ledger.folder / TRIALS
        trials = sum(len(record.finished) for record in self._ledger.methods.values())
        if not path.is_file() or path.read_bytes().count(b"\n") <= trials:
            self.write()

    def write(self) -> None:
        started, self._written_events = time.monotonic(), self._ledger.events
        replace_file(self._ledger.folder / TRIALS, csv_text(trials_frame(self._ledger)))
        self._next_write = started + 50 * (time.monotonic() - started)
