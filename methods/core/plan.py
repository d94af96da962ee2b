"""What a trial is told, and what it answers. This module needs no torch."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from methods.core.calibration.records import Calibration
from search_spaces.space import Shape

# The rows that a trial sees by default, over all epochs: small tables need many passes.
_ROWS_SEEN = 400_000
_IMAGES_SEEN = 100_000

Precision = Literal["float32", "tf32", "bf16"]


def default_epochs(train_rows: int, images: bool = False) -> int:
    """`images` says that a trunk trains on them; a frozen backbone's features are a table."""
    if images:
        return min(max(round(_IMAGES_SEEN / train_rows), 10), 100)
    # A small table overfits long before it has shown that many, so it gets half, and at least 300 passes.
    epochs = min(_ROWS_SEEN / train_rows, max(300, _ROWS_SEEN / 2 / train_rows))
    return min(max(round(epochs), 10), 1000)


@dataclass(frozen=True)
class TrialPlan:
    """Scores are losses: lower is better."""

    seed: int = 0
    epochs: int | None = None
    metric: str = "crps"
    early_stopping: bool = True
    # A trial whose best score at a rung, a set share of a stage, is above that rung's threshold is pruned.
    pruning_thresholds: dict[str, float] = field(default_factory=dict)
    # A trial that cannot win sends no model back.
    score_to_beat: float | None = None
    threads: int | None = None
    abstain_above: float | None = None
    precision: Precision = "float32"
    # Correct the model's distributions on the validation rows, and score it so corrected.
    calibrate: bool = False
    # As `time.time` counts. Training is cut short so as to end by then.
    deadline: float = math.inf


@dataclass
class History:
    """What training has done so far."""

    epochs: int = 0
    # Metric key → (epoch, value) points.
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    # The best score so far at each rung of pruning that was reached. The ledger calls them `checkpoints`.
    rung_scores: dict[str, float] = field(default_factory=dict)

    def record(self, key: str, value: float) -> None:
        """Add a point to a curve, unless it is not finite: the ledger's JSON has no such number."""
        if math.isfinite(value):
            self.curves.setdefault(key, []).append((self.epochs, value))

    def snapshot(self) -> dict[str, Any]:
        curves = {key: list(points) for key, points in self.curves.items()}
        return {"epochs": self.epochs, "curves": curves, "rung_scores": dict(self.rung_scores)}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self.epochs, self.rung_scores = snapshot["epochs"], dict(snapshot["rung_scores"])
        self.curves = {key: list(map(tuple, points)) for key, points in snapshot["curves"].items()}

    def name_final_curve(self) -> None:
        """The last validated stage's curve is the trial's own: `train_val_crps` becomes `val_crps`."""
        for key in [key for key in self.curves if "_val_" in key][-1:]:
            self.curves[key[key.index("_val_") + 1 :]] = self.curves.pop(key)


@dataclass(frozen=True)
class FittedState:
    """With its config, all that `Method.restore` needs."""

    shape: Shape
    seed: int
    state: dict[str, Any]


@dataclass
class Outcome:
    """A trial's one final report."""

    state: Literal["complete", "pruned", "failed"]
    val: dict[str, float | None] = field(default_factory=dict)
    error: str | None = None
    history: History = field(default_factory=History)
    seconds: float = 0.0
    node: str = ""
    process: int = 0
    device: str = ""
    # The trial may succeed with a GPU to itself.
    out_of_gpu_memory: bool = False
    # One for each fold; none if the trial cannot win.
    models: list[FittedState] = field(default_factory=list)
    calibration: Calibration | None = None


class Pruned(Exception):
    """The trial fell behind the earlier trials of its method."""


class Diverged(ArithmeticError):
    """Training or prediction gave a value that is not finite."""
