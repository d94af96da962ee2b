"""What a method's `fit` trains with."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import (
    Checkpoints,
    FoldCheckpoints,
    Snapshot,
    global_generator,
    restore_generator,
)
from methods.core.learner import Learner, deadline_for
from methods.core.monitor import Monitor
from methods.core.plan import History, TrialPlan, default_epochs
from methods.core.rows import Rows, TrialData
from methods.core.stage import BaseStage


class Trainer:
    """Runs a trial's stages on one device. The stages share `epochs` between them.

    Args:
        train_rows: Decides the epochs, unless the plan does.
        lightning_options: Gives each stage the Lightning strategy of a trial with several workers.
        checkpoints: Saves a long trial as it runs, and holds what an earlier attempt saved.
        latest_thresholds: Gives the pruning thresholds as they stand now, in place of the plan's.
        meet: Trains a stage along with those of other models, and returns when it has ended.
    """

    def __init__(
        self,
        plan: TrialPlan,
        train_rows: int,
        device: torch.device | str = "cpu",
        lightning_options: Callable[[], dict[str, Any]] = dict,
        checkpoints: FoldCheckpoints | None = None,
        latest_thresholds: Callable[[], dict[str, float]] | None = None,
        meet: Callable[[Learner], None] | None = None,
    ) -> None:
        self.checkpoints = checkpoints or Checkpoints().begin_fold(0)
        self._thresholds = latest_thresholds or plan.pruning_thresholds.copy
        self.plan = plan
        self.epochs = plan.epochs or default_epochs(train_rows)
        self.device = torch.device(device)
        self.history = History()
        self._lightning_options, self._meet = lightning_options, meet
        # Stages that were asked for, also those of no epochs.
        self.stages = 0

    @property
    def epochs_left(self) -> int:
        return max(1, self.epochs - self.history.epochs)

    def batch(self, rows: Rows) -> Batch:
        """In float32 on the device. On a CPU, `x` is the rows' own memory, which a node's trials share."""
        return Batch.sharing(rows, self.device)

    def tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Only x [rows, features] and y [rows], as a `Stage` gets them. Never write to them."""
        batch = self.batch(rows)
        return batch.as_x(), batch.y

    def run(self, method: nn.Module, data: TrialData, stage: BaseStage) -> None:
        """Descend on `data.train`, and leave `method` in eval mode at its best epoch on `data.val`."""
        self.stages += 1
        if stage.epochs > 0:
            # Before a checkpoint moves the count of epochs.
            seed = int(np.random.SeedSequence([self.plan.seed, self.history.epochs]).generate_state(1)[0])
            saved = self.checkpoints.resume_stage()
            if saved:
                self._resume(method, stage, saved)
            if saved is None or "descent" in saved:
                self._descend(method, data, stage, seed, saved["descent"] if saved else None)
            self.checkpoints.finish_stage(lambda: self._snapshot(method, stage))
        method.eval()

    def _descend(
        self, method: nn.Module, data: TrialData, stage: BaseStage, seed: int, saved: Snapshot | None
    ) -> None:
        # Lightning takes seconds to import, and prediction does not need it.
        from methods.core.descent import Descent

        # While it waits at a meeting, the global generator is another model's.
        own = {"generator": global_generator(self.device).get_state()} if self._meet else {}

        def save_if_due(descent: Callable[[], Snapshot]) -> None:
            # The descent's comes first, because it brings a cohort's weights back to the method.
            self.checkpoints.save_if_due(lambda: {"descent": descent()} | self._snapshot(method, stage) | own)

        plan, history, device, monitor = self.plan, self.history, self.device, None
        if stage.predict:
            monitor = Monitor(method, stage, data, plan, history, device, self._thresholds, self.epochs)
        # A stage has its epochs' share of the time that is left.
        deadline = deadline_for(min(stage.epochs / self.epochs_left, 1), plan.deadline)
        learner = Learner(
            method, stage, data, device, seed, plan.precision, history, monitor, save_if_due, saved, deadline
        )
        if self._meet:
            self._meet(learner)
        else:
            Descent(learner).run(self._lightning_options())
        if learner.verdict:
            raise learner.verdict
        if monitor:
            monitor.restore_best()

    def _snapshot(self, method: nn.Module, stage: BaseStage) -> Snapshot:
        """What a stage has changed, apart from its descent."""
        own = stage.own_state
        return {
            "weights": {name: value.to("cpu", copy=True) for name, value in method.state_dict().items()},
            "history": self.history.snapshot(),
            "generator": global_generator(self.device).get_state(),
            "own": own.get_state() if isinstance(own, torch.Generator) else list(own or []),
        }

    def _resume(self, method: nn.Module, stage: BaseStage, saved: Snapshot) -> None:
        method.load_state_dict(saved["weights"])
        self.history.resume(saved["history"])
        restore_generator(global_generator(self.device), saved["generator"])
        if isinstance(stage.own_state, torch.Generator):
            restore_generator(stage.own_state, saved["own"])
        elif stage.own_state is not None:
            stage.own_state[:] = [tensor.to(self.device) for tensor in saved["own"]]
