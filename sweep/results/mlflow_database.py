"""MLflow's SQLite file. Call `environment.prepare_for_mlflow` before importing this module."""

import contextlib
import os
import sqlite3
import tempfile
import uuid
from pathlib import Path

import filelock
import mlflow
from mlflow.entities import Experiment

from sweep.common.files import replace_file
from sweep.planning.tracking_uri import sqlite_uri
from sweep.results.mlflow_updates import RunUpdate

_LOCK_SECONDS = 20
_POINT = "run_uuid, key, value, timestamp, step, is_nan"
_COLUMNS = {
    "runs": "run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id, source_type, "
    "source_name, source_version, entry_point_name, user_id, lifecycle_stage, deleted_time",
    "tags": "run_uuid, key, value",
    "params": "run_uuid, key, value",
    "metrics": _POINT,
    "latest_metrics": _POINT,
}
_ON_CONFLICT = {
    "runs": "(run_uuid) DO UPDATE SET name = excluded.name, status = excluded.status, "
    "end_time = excluded.end_time",
    "tags": "(key, run_uuid) DO UPDATE SET value = excluded.value",
    "params": "DO NOTHING",
    "metrics": "DO NOTHING",
    "latest_metrics": "(key, run_uuid) DO UPDATE SET value = excluded.value, timestamp = excluded.timestamp, "
    "step = excluded.step WHERE excluded.step >= step",
}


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


def has_known_tables(path: Path) -> bool:
    """Whether `write_runs` knows every column of the tables that it fills."""
    with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as database:
        return all(
            {row[1] for row in database.execute(f"PRAGMA table_info({table})")} == set(columns.split(", "))
            for table, columns in _COLUMNS.items()
        )


def write_runs(path: Path, experiment: Experiment, updates: list[RunUpdate]) -> None:
    """The rows that MLflow's client would write, in one transaction. It takes 50 ms a trial, and this 2."""
    rows: dict[str, list[tuple[object, ...]]] = {table: [] for table in _COLUMNS}
    for update in updates:
        run = update.run_id = update.run_id or uuid.uuid4().hex
        artifacts = f"{experiment.artifact_location.rstrip('/')}/{run}/artifacts"
        own = (run, update.name, update.status, update.start, update.end, artifacts, experiment.experiment_id)
        rows["runs"].append((*own, "UNKNOWN", "", "", "", "unknown", "active", None))
        rows["tags"] += [(run, *tag) for tag in (update.tags | {"mlflow.runName": update.name}).items()]
        rows["params"] += [(run, *param) for param in update.params.items()]
        rows["metrics"] += [(run, *point, False) for point in update.points]
        latest = {point.key: point for point in sorted(update.points, key=lambda point: point.step)}
        rows["latest_metrics"] += [(run, *point, False) for point in latest.values()]
    if not updates:
        return
    with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as database, database:
        for table, columns in _COLUMNS.items():
            places = ", ".join("?" * len(columns.split()))
            insert = f"INSERT INTO {table} ({columns}) VALUES ({places}) ON CONFLICT {_ON_CONFLICT[table]}"
            database.executemany(insert, rows[table])
