"""`ray job submit --working-dir` runs a job in a copy that Ray deletes. Results are written elsewhere."""

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

from sweep.common.own_files import LEDGER
from sweep.planning.plan import Plan
from sweep.planning.tracking_uri import sqlite_path, sqlite_uri
from sweep.results.ledger import Ledger
from sweep.results.snapshot import versions


def _job_folder() -> Path | None:
    here = Path.cwd()
    packages = ("runtime_resources", "working_dir_files")
    return next((path for path in (here, *here.parents) if path.parent.parts[-2:] == packages), None)


def lasting_root() -> Path:
    """What stands in for the job's working folder."""
    return Path(os.environ.get("UQSWEEP_RESULTS") or "~/uqsweep-results").expanduser().absolute()


def lasting(path: Path) -> Path:
    """`path`, unless it would be deleted with the job."""
    job = _job_folder()
    if job is None:
        return path
    # Links are not followed, because one to the lasting folder may be there from an earlier job.
    whole = Path(os.path.normpath(path.absolute()))
    if whole.is_relative_to(job):
        return lasting_root() / whole.relative_to(job)
    return lasting_root() / whole.name if whole.is_relative_to(job.parents[2]) else path


def with_lasting_stores(plan: Plan) -> Plan:
    """The plan with its SQLite store and its --storage out of the job's folder."""
    database, storage = sqlite_path(plan.tracking_uri), plan.options.storage
    if database and lasting(database) != database:
        plan = replace(plan, tracking_uri=sqlite_uri(lasting(database)))
    if storage and "://" not in storage and not storage.startswith("~"):
        options = plan.options.model_copy(update={"storage": str(lasting(Path(storage)))})
        plan = replace(plan, options=options)
    return plan


def name_in_job(path: Path) -> Path | None:
    """Where the job itself would look for a lasting path; None outside a job."""
    job = _job_folder()
    if job is None or not path.is_relative_to(lasting_root()):
        return None
    return job / path.relative_to(lasting_root())


def carry_over(shipped: Path, folder: Path) -> None:
    """Continue a sweep that was uploaded with the job."""
    for name in [*versions(shipped, Ledger.read(shipped)), LEDGER]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shipped / name, folder / name)


def link_from_job(name: Path, folder: Path) -> None:
    """So that the job's later commands find the folder under the name that they gave it."""
    with contextlib.suppress(FileExistsError):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.symlink_to(folder, target_is_directory=True)
