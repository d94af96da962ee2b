"""One model's place in one stage."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot, restore_generator
from methods.core.loss import Loss
from methods.core.monitor import Monitor
from methods.core.noise import Noise, TableNoise
from methods.core.plan import Diverged, History, Precision, Pruned
from methods.core.rows import TrialData
from methods.core.schedule import Schedule
from methods.core.stage import BaseStage

# A stage is shortened when the epochs that it has time for are at most this many times those it has run.
_EPOCHS_TO_JUDGE = 4


def deadline_for(share: float, deadline: float) -> float:
    """When this `share` of the time until `deadline` is over."""
    now = time.time()
    return now + (deadline - now) * share


@dataclass(eq=False)
class Learner:
    """All that decides how it trains is here, so its companions in a cohort change nothing but rounding.

    Attributes:
        save_if_due: Takes a function that gives the descent's snapshot.
        saved: Such a snapshot, to go on from.
        deadline: When it must have ended, as `time.time` counts.
        verdict: Why it must stop, if it must.
    """

    method: nn.Module
    stage: BaseStage
    data: TrialData
    device: torch.device
    seed: int
    precision: Precision
    history: History
    monitor: Monitor | None
    save_if_due: Callable[[Callable[[], Snapshot]], None]
    saved: Snapshot | None = None
    deadline: float = math.inf
    verdict: BaseException | None = None
    # The steps of this epoch take their rows from it in turn, [(members,) rows].
    order: Tensor | None = None
    noise_tables: dict[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        stage = self.stage
        self.batchable = stage.config.batches_on(self.data.shape)
        self.generator = torch.Generator("cpu" if self.batchable else self.device).manual_seed(self.seed)
        self.schedule = Schedule(stage.epochs, stage.cool_down)
        self.batches = math.ceil(len(self.data.train) / stage.config.batch_size)
        self.members = stage.members.count if stage.members else 1
        chosen = self.method.parameters() if stage.parameters is None else stage.parameters
        self.trained = [parameter for parameter in chosen if parameter.requires_grad]
        self.loss: Callable[[Batch, Noise], Loss | Tensor] = stage.loss_of
        if self.precision == "bf16":
            # Autocast leaves float64 alone, and so every GP solve.
            self.loss = torch.autocast(self.device.type, torch.bfloat16)(stage.loss_of)
        # The epoch and the step at which it starts.
        self.start = (0, 0)
        if self.saved:
            self._resume(self.saved)

    def snapshot(self) -> Snapshot:
        return {
            "order": self.order,
            "generator": self.generator.get_state(),
            "schedule": self.schedule.snapshot(),
            "monitor": self.monitor.snapshot() if self.monitor else None,
        }

    def _resume(self, saved: Snapshot) -> None:
        self.start, self.order = (saved["epoch"], saved["step"]), saved["order"].to(self.generator.device)
        restore_generator(self.generator, saved["generator"])
        self.schedule.resume(saved["schedule"])
        if self.monitor:
            self.monitor.resume(saved["monitor"])

    def shuffle(self) -> Tensor:
        """This epoch's `order`."""
        if self.order is None:
            options: dict[str, Any] = {"generator": self.generator, "device": self.generator.device}
            orders = [torch.randperm(len(self.data.train), **options) for _ in range(self.members)]
            self.order = torch.stack(orders) if self.stage.members else orders[0]
        return self.order

    def noise(self, epoch: int, step: int, batch_rows: int, rows: slice = slice(None)) -> Noise:
        if self.batchable:
            return TableNoise(self.noise_tables, self.seed, self.device, (epoch, step), batch_rows, rows)
        return Noise(self.generator, batch_rows, rows)

    def rate(self, epoch: int, step: int) -> float:
        return self.stage.config.lr * self.schedule.factor(epoch + (step + 0.5) / self.batches)

    def after_step(self, epoch: int, step: int) -> None:
        if self.stage.after_step:
            self.stage.after_step(epoch * self.batches + step + 1, self.stage.epochs * self.batches)

    def end_epoch(self, loss: float) -> None:
        self.order = None
        self.history.epochs += 1
        self.history.record(f"{self.stage.name}_loss", loss)
        if not math.isfinite(loss):
            self.verdict = Diverged(f"the loss became {loss} in epoch {self.history.epochs}; try a lower lr")

    def share_time(self, share: float) -> None:
        """Leave the rest of the time to models that train after this one."""
        self.deadline = deadline_for(share, self.deadline)

    def start_clock(self) -> None:
        """At its first step. The time that it waited for others says nothing of its pace."""
        self._began = time.time()

    def keep_time(self, epochs: int, agree: Callable[[float], float]) -> None:
        """Shorten the stage, if at its pace so far it would pass the deadline."""
        # `after_step` counts on the steps that were planned.
        if self.deadline == math.inf or self.stage.after_step:
            return
        now = time.time()
        each = (now - self._began) / (epochs - self.start[0])
        more = max((self.deadline - now) / each, 0)
        # The first epoch is slow, so a long stage is judged only once its pace is known.
        if agree(more) <= _EPOCHS_TO_JUDGE * (epochs - self.start[0]):
            self.schedule.end_within(epochs, int(agree(more)))

    def is_due(self, epochs: int) -> bool:
        """Whether to score the validation rows after this many epochs."""
        return bool(self.monitor and not self.verdict and self.monitor.is_due(epochs, self.schedule.end))

    def judge(self, epochs: int, agree: Callable[[float], float]) -> None:
        """After such a score. `agree` gives every worker the first one's value."""
        assert self.monitor is not None
        if epochs < self.schedule.end and (rung := self.monitor.rung_lost(epochs, agree)):
            self.verdict = Pruned(rung)
        elif self.monitor.out_of_patience(epochs):
            self.schedule.wind_up(epochs)

    def is_over(self, epochs: int) -> bool:
        return self.verdict is not None or epochs >= self.schedule.end
