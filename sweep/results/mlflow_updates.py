"""What a trial's MLflow run must gain, as plain values. Any store can take them."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweep.results import mlflow_notes
from sweep.results.ledger import Trial

# MLflow has no status for pruned. A trial is `interrupted` from a sweep's stop until its resume.
STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}
NOTE_TAG = "mlflow.note.content"

Curves = dict[str, list[tuple[int, float]]]


class Point(NamedTuple):
    """A `Metric`'s arguments. MLflow's times are whole milliseconds."""

    key: str
    value: float
    timestamp: int
    step: int


class Source(NamedTuple):
    """The data set, as MLflow's pages name it."""

    name: str
    digest: str
    place: str


class Live(NamedTuple):
    """A trial that is training."""

    seconds: float
    curves: Curves


@dataclass
class RunUpdate:
    """A run that has no id yet is created, and its id is filled in."""

    run_id: str | None
    name: str
    start: int
    tags: dict[str, str]
    status: str = "RUNNING"
    end: int | None = None
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)


@dataclass
class OpenRun:
    """A trial's run that is in MLflow, and not whole."""

    start: int
    # A folder with no finished trial may be used again with other settings, and its trial 0 is then another.
    fingerprint: str | None
    state: str = "running"
    # Each curve's last step in MLflow.
    steps: dict[str, int] = field(default_factory=dict)


def milliseconds(seconds: float) -> int:
    return round(1000 * seconds)


def fingerprint(trial: Trial, settings: dict[str, Any]) -> str:
    facts = json.dumps([settings, trial.config, trial.seed], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def run_name(trial: Trial, state: str) -> str:
    ending = "" if state in ("running", "complete") else f" ({state})"
    return f"{trial.method}-{trial.number:03d}{ending}"


def trial_update(trial: Trial, run_id: str | None, run: OpenRun, progress: Live | None) -> RunUpdate:
    """Of a trial that has ended, or else by its `progress`. Its run lasts as long as its own training."""
    state = "running" if progress else trial.state
    seconds, curves = progress or (trial.seconds, trial.curves)
    tags = {"method": trial.method, "trial": str(trial.number), "state": state}
    params = {name: str(value) for name, value in (trial.config | {"seed": trial.seed}).items()}
    update = RunUpdate(run_id, run_name(trial, state), run.start, tags, STATUS[state], params=params)
    final = (
        {} if progress else {f"val_{name}": value for name, value in trial.val.items() if value is not None}
    )
    epochs = max((epoch for curve in curves.values() for epoch, _ in curve), default=0)
    update.points = [
        Point(name, value, run.start + milliseconds(seconds * epoch / max(epochs, 1)), epoch)
        for name, curve in curves.items()
        # The last step is for the kept model's score, which is the one that MLflow's tables show.
        for epoch, value in (curve[:-1] if progress else curve)
        if epoch > run.steps.get(name, -1) and (name not in final or epoch < trial.epochs)
    ]
    if progress:
        return update
    update.end = run.start + milliseconds(seconds)
    for name, value in (final | {"epochs": trial.epochs, "seconds": trial.seconds}).items():
        update.points.append(Point(name, value, update.end, max(trial.epochs, run.steps.get(name, -1) + 1)))
    tags["node"] = trial.node
    if trial.error:
        tags |= {"error": trial.error, NOTE_TAG: mlflow_notes.as_text(trial.error)}
    return update
