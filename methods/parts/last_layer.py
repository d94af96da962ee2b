"""Bayesian linear regression on a network's features.

With weights w ~ N(m, RRᵀ) on the features φ(x), the prediction is N(mᵀφ, |Rᵀφ|² + σ²).
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.likelihood_families import likelihood_for
from methods.core.loss import Loss
from methods.core.method import BatchMethod
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import roughly_with_label_error
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.held_out_rows import MOST_HELD_OUT, hold_out, last_epochs, on_all_rows
from methods.parts.mean_training import starting_rows
from methods.parts.widening import likeliest_widening
from search_spaces.shared_weight_prior import WeightPriorConfig
from search_spaces.space import Shape

ConfigT = TypeVar("ConfigT", bound=WeightPriorConfig)
AfterStep = Callable[[int, int], None]


class BayesianLastLayer(BatchMethod[ConfigT]):
    """σ is one learnt value, or with `config.noise` "head" a function of the last hidden layer."""

    def __init__(self, config: ConfigT, shape: Shape, seed: int, feature_count: int) -> None:
        super().__init__(config, shape, seed)
        self.output = likelihood_for(config, shape.target)
        self.mean = nn.Parameter((2 * torch.rand(feature_count) - 1) / feature_count**0.5)
        self.noise_head = nn.Linear(config.width, 1) if self.output.width > 1 else None
        self.widening: Tensor = nn.Buffer(torch.tensor(1.0))

    @abstractmethod
    def hidden(self, batch: Batch) -> Tensor:
        """[rows, `config.width`]."""

    @abstractmethod
    def features(self, hidden: Tensor) -> Tensor:
        """φ, [rows, features]."""

    @abstractmethod
    def covariance_root(self) -> Tensor:
        """R, [features, ·]."""

    @abstractmethod
    def loss(self, batch: Batch, noise: Noise) -> Loss: ...

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The likelihood's outputs at the weights' mean, and φ."""
        hidden = self.hidden(batch)
        features = self.features(hidden)
        outputs = features @ self.mean[:, None]
        if self.noise_head is not None:
            outputs = torch.cat([outputs, self.noise_head(hidden)], -1)
        return outputs, features

    def epistemic_variance(self, features: Tensor) -> Tensor:
        return (features @ self.covariance_root()).square().sum(-1)

    def _predictor(self, batch: Batch) -> Callable[[Tensor | float], Normal]:
        """The prediction under any widening of the noise."""
        outputs, features = self(batch)
        mean, std = self.output(outputs)
        epistemic = self.epistemic_variance(features)
        return lambda widening: Normal(mean, epistemic=epistemic, aleatoric=(widening * std).square())

    def predict_batch(self, batch: Batch) -> Normal:
        return self._predictor(batch)(self.widening)

    def burn_in(self, data: TrialData, trainer: Trainer, after_step: AfterStep | None = None) -> None:
        """Train the mean alone, and start the noise from its residuals."""

        def loss(batch: Batch, noise: Noise) -> Loss:
            return Loss(self.output.burn_in_loss(self(batch)[0], batch))

        epochs = int(self.config.burn_in * trainer.epochs)
        stage = BatchStage("burn_in", loss, self.config, epochs, cool_down=False, after_step=after_step)
        trainer.run(self, data, stage)
        some = starting_rows(data, trainer)
        with torch.no_grad():
            self.output.start(self(some)[0], some.y)

    def descend(self, data: TrialData, trainer: Trainer, after_step: AfterStep | None = None) -> None:
        """On `loss`, after a burn-in. Rows that are held out until the last epochs size the noise."""

        def monitored(batch: Batch) -> Predictive:
            return self.output.as_monitored(self.predict_batch(batch))

        rest, held_out = hold_out(data, self.seed)
        self.burn_in(rest, trainer, after_step)
        config = self.config.with_prior_as_decay(self.shape.rows)
        epochs = max(1, trainer.epochs_left - last_epochs(trainer))
        stage = BatchStage("train", self.loss, config, epochs, monitored, after_step=after_step)
        trainer.run(self, rest, stage)
        self.find_posterior(Batch.to_train_on(rest.train, trainer.device))
        rows = trainer.batch(held_out).at_most(MOST_HELD_OUT)
        with torch.no_grad():
            predict = self._predictor(rows)
        widening = likeliest_widening(
            lambda factor: roughly_with_label_error(predict(factor), rows.y_std), self.output, rows
        )
        self.widening.fill_(widening)
        trainer.run(self, data, on_all_rows(stage, trainer))
        self.find_posterior(Batch.to_train_on(data.train, trainer.device))

    def find_posterior(self, rows: Batch) -> None:
        """Set R, if descent does not."""
