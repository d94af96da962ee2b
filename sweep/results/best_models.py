"""Each method's best model so far, kept in step with the ledger through any crash.

A model is staged before the ledger line that names it, and moves into `model` after it.
"""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sweep.common.files import move_files, withdraw
from sweep.common.own_files import PREDICTIONS, REPORT, SUMMARY
from sweep.models.saved_model import SavedModel
from sweep.results.ledger import DraftLedger, Ledger


def staging_folder(ledger: Ledger, method: str, trial: int) -> Path:
    return ledger.folder / method / f".model-{trial}"


@contextlib.contextmanager
def new_best_model(ledger: Ledger, method: str, trial: int, model: SavedModel) -> Iterator[None]:
    """Around the ledger line that makes `trial` its method's best."""
    model.write(staging_folder(ledger, method, trial))
    yield
    # A draft's line is not written yet. The driver settles the model when it is.
    if not isinstance(ledger, DraftLedger):
        settle_model(ledger, method)


def settle_model(ledger: Ledger, method: str) -> None:
    """Promote the best trial's staged model, and remove every other leftover."""
    best, folder = ledger.methods[method].best, ledger.folder / method
    staged = staging_folder(ledger, method, best.number) if best else None
    if staged and staged.exists():
        # These describe the earlier model. The end of the sweep writes them anew.
        withdraw(folder / PREDICTIONS)
        for name in (SUMMARY, REPORT):
            withdraw(ledger.folder / name)
        move_files(staged, folder / "model")
    for leftover in folder.glob(".model-*"):
        if re.fullmatch(r"\.model-(\d+|old)", leftover.name):
            shutil.rmtree(leftover)
