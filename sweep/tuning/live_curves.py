"""The curves of trials that are training, on their way from any node to the driver."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from methods.core.plan import History
from methods.core.thinning import evenly_spaced
from sweep.results.mlflow_updates import Curves
from sweep.tuning.ray_workarounds import NoticeBoard

if TYPE_CHECKING:
    # It would bring a worker every import of the planning.
    from sweep.tuning.jobs import Job, Running

# News comes seldomer as a trial grows old, so that hundreds of long trials cost the driver little.
_SHORTEST_WAIT, _LONGEST_WAIT, _SHARE_OF_AGE = 2, 60, 0.1
_MOST_POINTS = 50


def _wait_at(age: float) -> float:
    return min(max(_SHORTEST_WAIT, _SHARE_OF_AGE * age), _LONGEST_WAIT)


def _curves_of(history: History) -> Curves:
    """Copied in single steps, because the trial's own thread is adding to them."""
    history = copy.copy(history)
    history.curves = {key: points.copy() for key, points in history.curves.copy().items()}
    history.name_final_curve()
    return {
        key: points[evenly_spaced(len(points), _MOST_POINTS)]
        for key, points in history.curves.items()
        if points
    }


@contextlib.contextmanager
def posting_curves(board: NoticeBoard, keys: dict[Any, str]) -> Iterator[None]:
    """On a worker, around the training. `keys` has each unfinished `Trial`, with its job's key."""
    over = threading.Event()

    def post() -> None:
        age = 0.0
        while not over.wait(_wait_at(age)):
            age += _wait_at(age)
            for trial, key in keys.copy().items():
                board.post(f"curves/{key}", _curves_of(trial.outcome.history))

    threading.Thread(target=post, daemon=True).start()
    try:
        yield
    finally:
        over.set()


class CurveReader:
    """In the driver. `show` hears of each job that has trained for a second, with its seconds and curves."""

    def __init__(self, show: Callable[["Job", float, Curves], None]) -> None:
        self._show = show
        self._next_read: dict[str, float] = {}

    def read(self, board: NoticeBoard, running: "Running") -> None:
        self._next_read = {job.key: self._next_read.get(job.key, 1) for job, _ in running}
        for job, seconds in running:
            if seconds >= self._next_read[job.key]:
                self._next_read[job.key] = seconds + _wait_at(seconds)
                self._show(job, seconds, board.read(f"curves/{job.key}") or {})
