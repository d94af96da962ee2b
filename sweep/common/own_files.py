"""The names that sweeps and models write, and the guard that keeps other outputs off them."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from sweep.common.errors import InputError
from sweep.common.files import local_path

LEDGER, SLICES, REFIT = "ledger.jsonl", "slices.parquet", "refit"
SUMMARY, TRIALS, REPORT = "summary.json", "trials.csv", "report.html"
TOP_FILES = (SUMMARY, TRIALS, REPORT)
TARGETS = "uqsweep-targets.json"
STUDY, STUDY_FILES = ".study.json", ("results.csv", "table.md", "table.tex", REPORT)
CHECKPOINTS, LOCK = ".checkpoints", ".lock"
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
PREDICTIONS, ROW_SCORES, THUMBNAILS = "predictions.csv", "row_scores.parquet", "doubted.json"
MODEL_FILES = (DESCRIPTION, WEIGHTS, "frozen.safetensors")
SCORE_FILES = (PREDICTIONS, ROW_SCORES, THUMBNAILS)
METHOD_FILES = (*SCORE_FILES, *(f"model/{name}" for name in MODEL_FILES))
REFIT_FILES = tuple(f"{REFIT}/{name}" for name in (*MODEL_FILES, *SCORE_FILES))
_WORKING_FILES = (LOCK, f"{CHECKPOINTS}/*", "image-cache/*/*")
_SQLITE_SIGNATURE = b"SQLite format 3\0"


def _sweep_that_owns(path: Path) -> Path | None:
    for folder in list(path.parents)[:3]:
        if not (folder / LEDGER).is_file():
            continue
        name = path.relative_to(folder)
        patterns = [LEDGER, SLICES, *TOP_FILES, *REFIT_FILES, *_WORKING_FILES]
        if (folder / name.parts[0] / "model").is_dir():
            patterns += [f"*/{file}" for file in METHOD_FILES]
        if any(Path("/", name).match(f"/{pattern}") for pattern in patterns):
            return folder
    return None


def _is_model(folder: Path) -> bool:
    try:
        return {"format", "parts", "encoder"} <= set(json.loads((folder / DESCRIPTION).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _is_database(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE


def _why_kept(path: Path, inputs: Iterable[str | Path]) -> str | None:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        return "is a folder"
    if target.is_file() and any(
        other.exists() and target.samefile(other) for other in map(local_path, inputs)
    ):
        return "is the input file, which would be overwritten"
    sweep = _sweep_that_owns(target) or _sweep_that_owns(path.absolute())
    if sweep:
        return f"belongs to the sweep in {sweep}"
    if target.name in MODEL_FILES and _is_model(target.parent):
        return f"belongs to the model in {target.parent}"
    if target.name == TARGETS and target.exists():
        return f"lists the targets in {target.parent}"
    if target.name in (STUDY, *STUDY_FILES) and (target.parent / STUDY).exists():
        return f"belongs to the study in {target.parent}"
    if _is_database(target):
        return "is a database"
    return "is read-only" if path.exists() and not os.access(path, os.W_OK) else None


def output_file(given: str | Path, inputs: Iterable[str | Path] = ()) -> Path:
    """The path of --output, unless writing it would destroy one of `inputs`, a sweep or a model."""
    path = local_path(given)
    try:
        reason = _why_kept(path, inputs)
    except OSError as error:
        reason = f"cannot be reached ({error.strerror})"
    if reason:
        raise InputError(f"--output {given} {reason}. Give another file name.")
    return path


def model_folder(given: str | Path) -> Path:
    """A folder to save a model in. Only a model that was saved there before may be replaced."""
    folder = local_path(given)
    real = Path(os.path.realpath(folder))
    # A model that was saved beside a ledger, or in a method's folder, would be taken for the sweep's.
    sweep = _sweep_that_owns(real / DESCRIPTION) or _sweep_that_owns(real / "model" / DESCRIPTION)
    if sweep or (real / LEDGER).is_file():
        raise InputError(f"{folder} belongs to the sweep in {sweep or real}. Save the model elsewhere.")
    taken = [name for name in MODEL_FILES if (folder / name).exists()]
    if taken and not _is_model(folder):
        raise InputError(f"{folder} holds a {taken[0]} that is not uqsweep's. Save the model elsewhere.")
    return folder


def new_model_folder(given: str | Path, old: str | Path | None) -> Path:
    """As `model_folder`, for a model that is made from the one in `old`, which must stay as it is."""
    folder = local_path(given)
    if old is not None:
        kept = os.path.realpath(local_path(old))
        if any(Path(os.path.realpath(folder / name)).is_relative_to(kept) for name in MODEL_FILES):
            raise InputError(f"--out {given} would change the old model in {old}. Give a folder outside it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {given} is a file. Give a folder.")
    return model_folder(folder)
