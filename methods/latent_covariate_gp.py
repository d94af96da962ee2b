"""A Gaussian process with a latent covariate (Wang and Neal 2012; Salimbeni et al. 2019).

    wₙ ~ N(0, I)        yₙ ~ N(f(true xₙ, wₙ), σ²)

The function can bend w into noise of any shape. The bound is that of `parts.noisy_gp.sampled_inputs`,
over draws of w and of the true inputs together.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.label_noise import rows_to_start_from
from methods.core.likelihood import MIN_STD
from methods.core.loss import average
from methods.core.noise import Noise, stratified_normal
from methods.core.predictive.mixture import Mixture
from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.prior import at_most
from methods.parts.gp.sparse import SparseGp
from methods.parts.noisy_gp.sampled_inputs import SampledInputGp
from methods.running.trainable import make_trainable
from search_spaces.latent_covariate_gp import LatentCovariateGpConfig
from search_spaces.space import Shape

# The plain stage's share of the epochs, and its multiples of the learning rate and the batch size.
_PLAIN_EPOCHS, _PLAIN_PACE, _PLAIN_BATCHES = 0.75, 2, 4
# For sharp modes, a smooth noise and a Gaussian one: the lengthscale of w, in units that let it move the
# function by the residuals' std, and σ² as a share of their variance.
_STARTS = ((1.0, 0.03), (3.0, 0.3), (10.0, 1.0))
_START_ROWS = 2048


class LatentCovariateGp(SampledInputGp[LatentCovariateGpConfig]):
    def __init__(self, config: LatentCovariateGpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, shape.features + config.latent_size)
        if shape.noisy:
            # The draws must cover w and the true inputs together. With too few, σ² takes up what they miss.
            self.train_samples *= 2

    def draw(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        latent = stratified_normal(noise, samples, self.config.latent_size).expand(-1, len(batch), -1)
        return torch.cat([self.true_inputs(batch, noise, samples), latent], -1)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        """First as a plain sparse GP, at w = 0: a step needs one draw, and no point is spent on w."""
        padded = replace(data.train, x=np.pad(data.train.x, ((0, 0), (0, self.config.latent_size))))
        epochs = self.epochs_for(data, trainer)
        plain_epochs = int(_PLAIN_EPOCHS * epochs)
        with torch.no_grad():
            self.start(padded, trainer)
        self._fit_without_latent(replace(data, train=padded), trainer, plain_epochs)
        self._engage_latent(padded, trainer)
        self.maximise_bound(data, trainer, epochs - plain_epochs)

    def _fit_without_latent(self, padded: TrialData, trainer: Trainer, epochs: int) -> None:
        rows = trainer.batch(padded.train)
        larger = {"lr": _PLAIN_PACE * self.config.lr, "batch_size": _PLAIN_BATCHES * self.config.batch_size}
        config = self.config.model_copy(update=larger)

        def after_step(step: int, steps: int) -> None:
            if step % math.ceil(len(rows) / config.batch_size) == 0:
                self.solve_q(rows)

        loss = partial(SparseGp.loss, self)
        trainer.run(self, padded, BatchStage("plain", loss, config, epochs, after_step=after_step))

    @torch.no_grad()
    def _engage_latent(self, padded: Rows, trainer: Trainer) -> None:
        """Descent hardly leaves a function that ignores w, so it starts as the residuals' quantiles in w."""
        features, kernel = self.shape.features, self.prior.kernel.base_kernel
        some = trainer.batch(at_most(rows_to_start_from(padded), _START_ROWS, self.seed))
        inputs, y = some.x.clone(), some.y
        observed = Batch(some.x[:, :features], y)
        residuals = y - self._latent(inputs.double())[0]
        variance = residuals.square().mean() + (10 * MIN_STD) ** 2
        # A function that is to carry the noise must be able to vary as much.
        self.prior.kernel.outputscale = self.prior.kernel.outputscale.maximum(variance)
        reach = (self.prior.kernel.outputscale / variance).sqrt()
        self.inducing_points[:, features:].normal_()
        inputs[:, features:].normal_()
        inputs[:, features] = torch.special.ndtri((residuals.argsort().argsort() + 0.5) / len(y))

        def loss_from(start: tuple[float, float]) -> float:
            if kernel.has_lengthscale and self.config.ard:
                lengthscale = kernel.lengthscale.clone()
                lengthscale[:, features:] = start[0] * reach
                kernel.lengthscale = lengthscale
            self.prior.likelihood.noise = start[1] * variance
            self.solve_q(Batch(inputs, y))
            return float(average(self.loss(observed, self.prediction_noise(y))))

        loss_from(min(_STARTS, key=loss_from))

    def mixture_of_draws(self, batch: Batch) -> Mixture:
        mixture = super().mixture_of_draws(batch)
        # The spread that w gives the means is aleatoric.
        parts = mixture.parts
        from_latent = mixture.means.var(0, correction=0) - parts["propagated_variance"]
        mixture.epistemic_variance = (parts["epistemic_variance"] - from_latent).clamp_min(0)
        mixture.aleatoric_variance = parts["aleatoric_variance"] + from_latent
        return mixture


trainable = make_trainable(LatentCovariateGp, LatentCovariateGpConfig)
