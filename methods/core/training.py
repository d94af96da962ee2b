"""What a method's `fit` trains with."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import Checkpoints, Snapshot, global_generator, restore_generator
from methods.core.monitor import Monitor
from methods.core.plan import History, TrialPlan, default_epochs
from methods.core.rows import Rows, TrialData
from methods.core.stage import BaseStage

_FOLD_SEED_STEP = 1_000_003


class Trainer:
    """Runs a trial's stages on one device. The stages share `epochs` between them.

    Args:
        train_rows: Decides the epochs, unless the plan does.
        lightning_options: Gives each stage the Lightning strategy of a trial with several workers.
        checkpoints: Saves a long trial as it runs, and holds what an earlier attempt saved.
        latest_thresholds: Gives the pruning thresholds as they stand now, in place of the plan's.
    """

    def __init__(
        self,
        plan: TrialPlan,
        train_rows: int,
        device: torch.device | str = "cpu",
        lightning_options: Callable[[], dict[str, Any]] = dict,
        checkpoints: Checkpoints | None = None,
        latest_thresholds: Callable[[], dict[str, float]] | None = None,
    ) -> None:
        self.checkpoints = checkpoints or Checkpoints()
        self._thresholds = latest_thresholds or plan.pruning_thresholds.copy
        self.plan = plan
        self.epochs = plan.epochs or default_epochs(train_rows)
        self.device = torch.device(device)
        self.history = History()
        self._lightning_options = lightning_options

    def for_fold(self, fold: int) -> "Trainer":
        """The first fold alone is pruned and recorded. Each later one has a seed of its own."""
        if fold == 0:
            return self
        plan = dataclasses.replace(
            self.plan, seed=self.plan.seed + fold * _FOLD_SEED_STEP, epochs=self.epochs, pruning_thresholds={}
        )
        return Trainer(plan, 0, self.device, self._lightning_options, self.checkpoints)

    @property
    def epochs_left(self) -> int:
        return max(1, self.epochs - self.history.epochs)

    def batch(self, rows: Rows) -> Batch:
        """In float32 on the device. On a CPU, `x` is the rows' own memory, which a node's trials share."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return Batch.of(rows, self.device, copy=False)

    def tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Only x [rows, features] and y [rows], as a `Stage` gets them. Never write to them."""
        batch = self.batch(rows)
        return batch.as_x(), batch.y

    def run(self, method: nn.Module, data: TrialData, stage: BaseStage) -> None:
        """Descend on `data.train`, and leave `method` in eval mode at its best epoch on `data.val`."""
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

        def before_step() -> None:
            self.checkpoints.save_if_due(
                lambda: self._snapshot(method, stage) | {"descent": descent.snapshot()}
            )

        monitor = None
        if stage.predict:
            monitor = Monitor(method, stage, data, self.plan, self.history, self.device, self._thresholds)
        rows = self.batch(data.train)
        descent = Descent(
            method, stage, rows, seed, monitor, self.history, self.plan.precision, before_step, saved
        )
        descent.run(self._lightning_options())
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
