"""An exact Gaussian process in which each row has a noise of its own, which its inputs' stds decide."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.method import State
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.exact import ExactGp, default_steps
from search_spaces.shared import GradientConfig
from search_spaces.shared_gp import KernelConfig
from search_spaces.shared_noisy_gp import NoisyGpConfig
from search_spaces.space import Shape

NoisyConfigT = TypeVar("NoisyConfigT", bound=NoisyGpConfig)


class NoisyGp(ExactGp[NoisyConfigT]):
    rows_at_once = 128
    # A saved model holds these buffers side by side, under the name of the first.
    saved_together: ClassVar[tuple[tuple[str, ...], ...]] = (("x", "x_std"),)

    def __init__(self, config: NoisyConfigT, shape: Shape, seed: int, kernel: KernelConfig) -> None:
        super().__init__(config, shape, seed, kernel)
        self.x_std: Tensor = nn.Buffer(torch.empty(0))

    @property
    def training_rows(self) -> Batch:
        numbers = torch.arange(len(self.y), device=self.y.device)
        return replace(super().training_rows, x_std=self.x_std, row_numbers=numbers)

    def start(self, data: TrialData, trainer: Trainer) -> None:
        """Keep the rows, and start the kernel as a plain GP's."""
        rows = trainer.batch(data.train).double()
        self.keep(rows)
        self.x_std = rows.x_std_or_zero
        self.prior.start_at_best_evidence(data.train, self.seed)

    def descend(self, data: TrialData, trainer: Trainer, name: str = "train", share: float = 1) -> None:
        """Maximise the marginal likelihood, for `share` of the steps."""
        rows = len(data.train)
        steps = self.config.max_steps or default_steps(rows)
        epochs = min(trainer.epochs, steps / math.ceil(rows / self.config.kernel_rows))
        config = GradientConfig(lr=self.config.lr, batch_size=self.config.kernel_rows)
        trainer.run(self, data, BatchStage(name, self.stage_loss, config, max(1, int(share * epochs))))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.start(data, trainer)
        self.descend(data, trainer)

    def export_state(self) -> State:
        state = super().export_state()
        for names in self.saved_together:
            state[names[0]] = np.concatenate([state.pop(name) for name in names], axis=-1)
        return state

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        state = dict(state)
        for names in self.saved_together:
            state.update(zip(names, state[names[0]].tensor_split(len(names), dim=-1), strict=True))
        super().import_state(state)
