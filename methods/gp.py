"""An exact Gaussian process (Rasmussen and Williams 2006; appendix, equations 52 to 60).

With K = k(X, X) + σ²I and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        epistemic variance = k(x, x) − k(x, X) K⁻¹ k(X, x)

The kernel, m and σ maximise the marginal likelihood. With the log-normal likelihood, y is the logarithm
of the target's distance from its lower bound.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.kernel_posterior import KernelPosterior
from methods.core.predictive.base import Predictive
from methods.core.predictive.bounded import LogNormal
from methods.core.predictive.family import Standardised
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.exact import ExactGp, default_steps
from methods.parts.gp.prior import at_most
from methods.running.trainable import make_trainable
from search_spaces.gp import GpConfig
from search_spaces.shared import GradientConfig
from search_spaces.space import Shape
from search_spaces.target import TargetScale

# In standard deviations of the target, which is held in float32.
_LEAST_DISTANCE = 1e-7
# Of the logarithm. Beyond it the variance of a log-normal overflows.
_MOST_LOG_VARIANCE = 25.0


class Gp(ExactGp[GpConfig]):
    def __init__(self, config: GpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config)
        self._is_logarithmic, self._low = config.likelihood == "lognormal", shape.target.support.low or 0.0
        if self._is_logarithmic:
            # The mean and the std of the training rows' logarithms.
            self.log_scale: Tensor = nn.Buffer(torch.zeros(2, dtype=torch.float64))

    def _as_logarithms(self, rows: Rows) -> Rows:
        target = self.shape.target
        logarithms = np.log((target.to_units(rows.y) - self._low).clip(_LEAST_DISTANCE * target.std))
        scale = TargetScale.fit(logarithms, weight=rows.weight)
        self.log_scale.copy_(torch.tensor([scale.mean, scale.std or 1]))
        return replace(rows, y=(logarithms - scale.mean) / (scale.std or 1))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        if self._is_logarithmic:
            data = replace(data, train=self._as_logarithms(data.train))
        # A step costs the cube of its rows.
        rows = at_most(data.train, self.config.kernel_rows, self.seed)
        self.prior.start_at_best_evidence(rows, self.seed)
        full_batch = GradientConfig(lr=self.config.lr, batch_size=len(rows))
        epochs = min(trainer.epochs, self.config.max_epochs or default_steps(len(rows)))
        trainer.run(self, replace(data, train=rows), BatchStage("train", self.stage_loss, full_batch, epochs))
        self.keep(trainer.batch(data.train))

    def kernel_posterior(self) -> KernelPosterior | None:
        return None if self._is_logarithmic else self.prior.posterior(self.x, self.cholesky, self.weights)

    def predict_batch(self, batch: Batch) -> Predictive:
        mean, variance = self.posterior(batch, self.prior.variance(batch.x))
        normal = Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance)
        return self._exponentiated(normal, variance) if self._is_logarithmic else normal

    def _exponentiated(self, normal: Normal, epistemic: Tensor) -> Predictive:
        centre, std = self.log_scale
        log_variance = (std**2 * normal.variance).clamp_max(_MOST_LOG_VARIANCE)
        own = LogNormal((centre + std * normal.mean).exp(), log_variance.expm1().sqrt())
        # The variance of the mean over the functions, by the law of total variance.
        of_mean = own.mean.square() * (log_variance * epistemic / normal.variance).expm1()
        own.set_parts({"epistemic_variance": of_mean, "aleatoric_variance": own.variance - of_mean})
        return Standardised(own, self.shape.target, (self._low, self._low + 1), discrete=False)


trainable = make_trainable(Gp, GpConfig)
