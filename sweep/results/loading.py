"""From the path that a user gives to a saved model."""

from pathlib import Path
from typing import TYPE_CHECKING

from sweep.common.errors import InputError, suggest
from sweep.common.files import local_path
from sweep.common.flags import as_key
from sweep.common.own_files import DESCRIPTION, LEDGER, REFIT
from sweep.common.target_folders import target_folders
from sweep.models.saved_model import SavedModel
from sweep.models.several_targets import TargetModels
from sweep.planning.recipe import AUTO
from sweep.results.ledger import Ledger

if TYPE_CHECKING:
    from sweep.models.model import Model


def load_model(path: str | Path, method: str | None = None) -> "Model | TargetModels":
    """The model in a model's folder; or in a sweep's folder, its refit or else its winner.

    `method` gives that method's tuned model. A folder of several targets gives a `TargetModels`.
    """
    saved = read_models(path, method)
    # Only now, so that a wrong path does not wait for torch.
    from sweep.models.model import Model

    return Model(saved[0]) if len(saved) == 1 else TargetModels({own.target: Model(own) for own in saved})


def read_models(path: str | Path, method: str | None = None) -> list[SavedModel]:
    """`read_model`, for the folder's one target or for each of its several."""
    return [read_model(own, method) for own in target_folders(local_path(path)).values() or [path]]


def read_model(path: str | Path, method: str | None = None) -> SavedModel:
    """As `load_model`, but only the files, which need no torch. `path` may also be a method's folder."""
    path = local_path(path)
    if folders := list(target_folders(path).values()):
        raise InputError(
            f"{path} holds several targets, and check, recalibrate and suggest take one at a time. "
            f"Give that target's folder, such as {folders[0]}."
        )
    if (path / LEDGER).is_file():
        return SavedModel.read(_folder_in_sweep(path, method))
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            saved = SavedModel.read(folder)
            if method is not None and as_key(saved.method) != as_key(method):
                raise InputError(
                    f"{folder} holds a model of {saved.method}, not {method}. Give the sweep's folder."
                )
            return saved
    problem = "holds neither a sweep nor a model" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give the folder that `launch` printed.")


def _folder_in_sweep(path: Path, method: str | None) -> Path:
    ledger = Ledger.read(path)
    available = ledger.ranking()
    if not available:
        raise InputError(f"The sweep in {path} has no model yet. Run its command again to resume it.")
    name = (method or AUTO).strip().lower()
    if name == AUTO:
        name = str(ledger.predicts_with())
    if name == REFIT:
        return _refit_folder(ledger)
    if name not in available:
        # Here, so that a served model does not require what planning a study does.
        from sweep.planning.study_file import folder_name

        # A study's label, as its folder spells it.
        label = folder_name(method or name)
        name = label if label in available else as_key(name)
    if name not in available:
        raise InputError(f"The sweep in {path} has no model of {method!r}. {suggest(name, available)}")
    is_recalibrated = ledger.settings.get("conformal") or ledger.settings.get("calibrate-by")
    if is_recalibrated and not ledger.methods[name].is_scored:
        raise InputError(
            f"The sweep in {path} has not recalibrated its {name} model yet. "
            "Run its command again to finish it."
        )
    return path / name / "model"


def _refit_folder(ledger: Ledger) -> Path:
    refit, folder = ledger.current_refit(), ledger.folder / REFIT
    if not (refit and refit["scores"] and (folder / DESCRIPTION).is_file()):
        raise InputError(
            f"The sweep in {ledger.folder} has no refit of its winner in {REFIT}/. Run its command with "
            f"--refit, or give --method {ledger.ranking()[0]} for the tuned model."
        )
    return folder
