"""The last checkpoint of each unfinished job, in the sweep's folder."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Protocol

from sweep.common.files import replace_file
from sweep.common.own_files import CHECKPOINTS
from sweep.common.plugins import LOADED
from sweep.common.version import __version__
from sweep.planning.plan import Plan
from sweep.tuning.jobs import Job


class Checkpoints(Protocol):
    def read(self, job: Job) -> bytes | None: ...

    def write(self, job: Job, checkpoint: bytes) -> None: ...

    def drop(self, job: Job) -> None: ...


class CheckpointFiles:
    def __init__(self, plan: Plan, sweep_folder: Path) -> None:
        self._folder = sweep_folder / CHECKPOINTS
        self._sweep = [__version__, plan.settings(), [repr(LOADED[entry]) for entry in plan.options.plugin]]

    def _path(self, job: Job) -> Path:
        """A folder with no finished trial may be used again with other data, so all that matters is named."""
        facts = json.dumps([self._sweep, job.config, job.plan.epochs], sort_keys=True)
        return self._folder / f"{job.key}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}.safetensors"

    def read(self, job: Job) -> bytes | None:
        path = self._path(job)
        return path.read_bytes() if path.exists() else None

    def write(self, job: Job, checkpoint: bytes) -> None:
        replace_file(self._path(job), checkpoint)

    def drop(self, job: Job) -> None:
        for path in self._folder.glob(f"*{job.key}-*.safetensors"):
            if path.name.startswith((job.key, ".partial-")):
                path.unlink()
        with contextlib.suppress(OSError):
            self._folder.rmdir()
