"""What a method's `fit` trains with."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.monitor import Monitor
from methods.core.plan import History, TrialPlan, default_epochs
from methods.core.rows import Rows, TrialData
from methods.core.stage import Stage

_FOLD_SEED_STEP = 1_000_003


class Trainer:
    """Runs a trial's stages on one device. The stages share `epochs` between them.

    `lightning_options` gives each stage the Lightning strategy of a trial with several workers.
    """

    def __init__(
        self,
        plan: TrialPlan,
        train_rows: int,
        device: torch.device | str = "cpu",
        lightning_options: Callable[[], dict[str, Any]] = dict,
    ) -> None:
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
        return Trainer(plan, 0, self.device, self._lightning_options)

    @property
    def epochs_left(self) -> int:
        return max(1, self.epochs - self.history.epochs)

    def tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """x [rows, features] and y [rows], in float32 on the device. Never write to them.

        On a CPU, x is the rows' own memory, which all of a node's trials share.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            x = torch.as_tensor(rows.x, dtype=torch.float32, device=self.device)
        return x, torch.tensor(rows.y, dtype=torch.float32, device=self.device)

    def run(self, method: nn.Module, data: TrialData, stage: Stage) -> None:
        """Descend on `data.train`, and leave `method` in eval mode at its best epoch on `data.val`."""
        # Lightning takes seconds to import, and prediction does not need it.
        from methods.core.descent import Descent

        if stage.epochs > 0:
            monitor = (
                Monitor(method, stage, data, self.plan, self.history, self.device) if stage.predict else None
            )
            seed = int(np.random.SeedSequence([self.plan.seed, self.history.epochs]).generate_state(1)[0])
            x, y = self.tensors(data.train)
            descent = Descent(method, stage, x, y, seed, monitor, self.history, self.plan.precision)
            descent.run(self._lightning_options())
            if monitor:
                monitor.restore_best()
        method.eval()
