"""Finding a sweep's damaged files, and rewriting those that need neither the data nor a model."""

import json
from pathlib import Path

from sweep.common.own_files import REFIT, SUMMARY
from sweep.models.saved_model import DamagedModel, SavedModel
from sweep.results.ledger import Ledger
from sweep.results.row_scores import has_whole_scores, lacks_slices, mend_predictions
from sweep.results.trials_table import TrialsFile


def is_whole_model(folder: Path) -> bool:
    try:
        SavedModel.read(folder)
    except DamagedModel:
        return False
    return True


def has_whole_refit(ledger: Ledger) -> bool:
    """Of today's winner. One that has learnt from every row has no files of scores."""
    scores, folder = (ledger.current_refit() or {}).get("scores"), ledger.folder / REFIT
    return bool(scores and is_whole_model(folder) and (has_whole_scores(folder) or not any(scores.values())))


def damage(ledger: Ledger) -> dict[str, str]:
    """What the ledger records and the folder lacks, by the method or file concerned."""
    found = {}
    # The models of a sweep that is still searching may be half replaced.
    for method in (name for name in ledger.ranking() if ledger.methods[name].is_scored):
        if not is_whole_model(ledger.folder / method / "model"):
            found[method] = "its model is damaged or missing"
        elif not has_whole_scores(ledger.folder / method):
            found[method] = "its files of scores are damaged or missing, so it is not compared or charted"
    refit = ledger.current_refit()
    is_expected = ledger.predicts_with() == REFIT or (ledger.folder / REFIT).exists()
    if refit and refit["scores"] and is_expected and not has_whole_refit(ledger):
        found[REFIT] = "its files are damaged or missing"
    if lacks_slices(ledger):
        found["slices"] = "their file is damaged or missing"
    return found


def has_damaged_summary(ledger: Ledger) -> bool:
    """A sweep that is running has none, which is no damage."""
    try:
        json.loads((ledger.folder / SUMMARY).read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return False


def mend_tables(ledger: Ledger) -> None:
    """trials.csv from the ledger, and each predictions.csv from its row scores."""
    folders = [method for method in ledger.ranking() if ledger.methods[method].is_scored]
    # A sweep that has scored nothing may still be writing its first trials.
    if folders:
        TrialsFile(ledger).mend()
    for name in [*folders, REFIT] if ledger.current_refit() else folders:
        mend_predictions(ledger.folder / name)
