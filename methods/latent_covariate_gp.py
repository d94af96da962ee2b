"""A Gaussian process with a latent covariate (Wang and Neal 2012; Salimbeni et al. 2019).

    wₙ ~ N(0, I)        yₙ ~ N(f(true xₙ, wₙ), σ²)

The function can bend w into noise of any shape. The bound is that of `parts.noisy_gp.sampled_inputs`,
over draws of w and of the true inputs together.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.label_noise import rows_to_start_from
from methods.core.likelihood import MIN_STD
from methods.core.loss import average
from methods.core.noise import Noise, stratified_normal
from methods.core.predictive.mixture import Mixture
from methods.core.rows import Rows
from methods.core.training import Trainer
from methods.parts.gp.prior import at_most
from methods.parts.noisy_gp.sampled_inputs import SampledInputGp
from methods.running.trainable import make_trainable
from search_spaces.latent_covariate_gp import LatentCovariateGpConfig
from search_spaces.space import Shape

# The lengthscale of w, and σ² as a share of the residuals' variance: for sharp modes, and for a smooth noise.
_STARTS = ((1.0, 0.03), (5.0, 0.3))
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

    def start(self, rows: Rows, trainer: Trainer) -> None:
        """Descent hardly leaves a function that ignores w, so it starts as the residuals' quantiles in w."""
        features, kernel = self.shape.features, self.prior.kernel.base_kernel
        padded = replace(rows, x=np.pad(rows.x, ((0, 0), (0, self.config.latent_size))))
        super().start(padded, trainer)
        some = trainer.batch(at_most(rows_to_start_from(padded), _START_ROWS, self.seed))
        inputs, y = some.x.clone(), some.y
        exact = Batch(some.x[:, :features], y)
        residuals = y - self._latent(inputs.double())[0]
        variance = residuals.square().mean() + (10 * MIN_STD) ** 2
        self.inducing_points[:, features:].normal_()
        inputs[:, features:].normal_()
        inputs[:, features] = torch.special.ndtri((residuals.argsort().argsort() + 0.5) / len(y))

        def loss_from(start: tuple[float, float]) -> float:
            if kernel.has_lengthscale and self.config.ard:
                lengthscale = kernel.lengthscale.clone()
                lengthscale[:, features:] = start[0]
                kernel.lengthscale = lengthscale
            self.prior.likelihood.noise = start[1] * variance
            self.solve_q(Batch(inputs, y))
            return float(average(self.loss(exact, self.prediction_noise(y))))

        loss_from(min(_STARTS, key=loss_from))

    def predict_batch(self, batch: Batch) -> Mixture:
        mixture = super().predict_batch(batch)
        # The spread that w gives the means is aleatoric.
        parts = mixture.parts
        from_latent = mixture.means.var(0, correction=0) - parts["propagated_variance"]
        mixture.epistemic_variance = (parts["epistemic_variance"] - from_latent).clamp_min(0)
        mixture.aleatoric_variance = parts["aleatoric_variance"] + from_latent
        return mixture


trainable = make_trainable(LatentCovariateGp, LatentCovariateGpConfig)
