"""After the search, one method's error is noted and spares the other methods."""

import contextlib
import errno
from collections.abc import Iterator

from methods.core.plan import Outcome
from sweep.common.errors import one_line_cause
from sweep.tuning.jobs import Job, JobSource

_LONGEST_CAUSE = 500


def is_disk_error(error: BaseException) -> bool:
    """It would strike every method alike, so it ends the sweep."""
    numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
    return isinstance(error, OSError) and error.errno in numbers


@contextlib.contextmanager
def noting_error(errors: dict[str, str], name: str, step: str) -> Iterator[None]:
    """An error in the block becomes `errors[name]`, unless there is an earlier one."""
    try:
        yield
    except Exception as error:
        if is_disk_error(error):
            raise
        errors.setdefault(name, f"{step} failed: {one_line_cause(error)[:_LONGEST_CAUSE]}")


class IsolatedJobs:
    """A `JobSource` in which a job whose model cannot be scored counts as failed, like any other."""

    def __init__(self, jobs: JobSource) -> None:
        self._jobs = jobs

    def ready(self) -> dict[str, int]:
        return self._jobs.ready()

    def next_job(self, method: str) -> Job:
        return self._jobs.next_job(method)

    def use_slots(self, slots: int) -> int:
        return self._jobs.use_slots(slots)

    def pruning_thresholds(self, method: str) -> dict[str, float]:
        return self._jobs.pruning_thresholds(method)

    def finish(self, job: Job, outcome: Outcome) -> None:
        errors: dict[str, str] = {}
        with noting_error(errors, job.method, "scoring"):
            self._jobs.finish(job, outcome)
        if errors:
            self._jobs.finish(job, Outcome("failed", error=errors[job.method]))
