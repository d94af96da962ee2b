"""MLflow's SQLite file. Call `environment.prepare_for_mlflow` before importing this module."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

import filelock
import mlflow

from sweep.common.files import replace_file
from sweep.planning.tracking_uri import sqlite_uri


def _migrated() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "mlflow.db")
        mlflow.MlflowClient(sqlite_uri(path))
        # The default experiment names the working folder. MLflow makes it again when it opens the file.
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM experiments")
        return path.read_bytes()


def _is_whole(path: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            is_empty = database.execute("SELECT count(*) FROM experiments").fetchone() == (0,)
            return is_empty and database.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.Error:
        return False


def _empty_database() -> bytes:
    """MLflow's migrations take seconds, so each release's result is kept in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    kept = cache.absolute() / "uqsweep" / f"mlflow-{mlflow.__version__}.db"
    if _is_whole(kept):
        return kept.read_bytes()
    content = _migrated()
    with contextlib.suppress(OSError):
        cache.mkdir(exist_ok=True)
        replace_file(kept, content)
    return content


def create_database(path: Path) -> None:
    """Build it aside and move it in: a crash or a second sweep must never meet half a schema."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            replace_file(path, _empty_database())
