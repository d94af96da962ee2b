"""The Laplace approximation (MacKay 1992; Daxberger et al. 2021; appendix, equations 37 to 44).

Around weights θ that minimise the squared error, with J a row's gradient in the weights:

    posterior = N(θ, H⁻¹),    H = Σ JᵀJ / σ² + prior precision · I

The linearised prediction is N(f(x), J H⁻¹ Jᵀ + σ²). The sampled one is a mixture over draws of the weights.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.label_noise import likeliest_noise, precisions, relative_weights
from methods.core.likelihood import MIN_STD
from methods.core.method import BatchMethod
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import roughly_with_label_error
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.curvature.posteriors import DenseCurvature, FactoredCurvature, row_gradients
from methods.parts.mean_training import mean_stage
from methods.parts.sampling.stochastic_weights import StochasticWeights
from methods.running.trainable import make_trainable
from search_spaces.laplace import LaplaceConfig
from search_spaces.space import Shape

_VALIDATION_ROWS = 1024
_LOG_PRECISIONS = (math.log(1e-4), math.log(1e12))
# How far, in log precision, one standard deviation of evidence from the validation rows moves the prior.
_PRECISION_LEEWAY = 1.0
_MOST_EVALUATIONS = 60


class Laplace(BatchMethod[LaplaceConfig]):
    def __init__(self, config: LaplaceConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1)
        self.weights = StochasticWeights(self.network.top(), config.stochastic_names)
        dense = config.hessian == "full" or config.subnetwork != "none"
        self.curvature = DenseCurvature() if dense else FactoredCurvature(self.weights.parameters())
        self.noise_std: Tensor = nn.Buffer(torch.tensor(1.0))
        self.prior_precision: Tensor = nn.Buffer(torch.tensor(1.0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        from methods.parts.curvature.gauss_newton import measure_curvature

        trainer.run(self, data, mean_stage("map", self.network, trainer.epochs))
        data = self.network.embedded(data)
        self.double().requires_grad_(False)
        for parameter in self.weights.parameters():
            parameter.requires_grad_()
        rows, row_weight = trainer.batch(data.train).double(), None
        held_out = trainer.batch(data.val).at_most(_VALIDATION_ROWS).double()
        errors = (self.network.from_features(held_out.x)[:, 0].detach() - held_out.y).square()
        noise_variance = likeliest_noise(errors, held_out).clamp_min(MIN_STD**2)
        if rows.weight is not None or rows.y_std is not None:
            row_weight = noise_variance * precisions(noise_variance, rows)
        measure_curvature(self.curvature, self.config, self.network.top(), rows.x, rows.y, row_weight)
        self._fit_noise_and_prior(held_out, float(noise_variance.sqrt()))

    def precision_by_evidence(self, noise_std: float) -> float:
        """The prior precision of the highest marginal likelihood on the training rows."""
        from scipy.optimize import minimize_scalar

        weights = self.weights.vector()
        if isinstance(self.curvature, DenseCurvature):
            weights = weights[self.curvature.indices]
        size, curvatures = weights.square().sum(), self.curvature.eigenvalues / noise_std**2

        def cost(log_precision: float) -> float:
            precision = math.exp(log_precision)
            return float(precision * size + (curvatures / precision).log1p().sum())

        return math.exp(minimize_scalar(cost, bounds=_LOG_PRECISIONS).x)

    @torch.no_grad()
    def _fit_noise_and_prior(self, rows: Batch, residual: float) -> None:
        """Maximise the held-out likelihood, with the log precision held near the evidence's choice.

        Held-out rows lie among the training rows, so alone they often accept no epistemic variance.
        """
        from scipy.optimize import minimize

        y, weight = rows.y, relative_weights(rows)
        start = np.log([residual, self.precision_by_evidence(residual)])
        predict = self._predictor(rows.x)

        def cost(logs: NDArray[np.float64]) -> float:
            self.noise_std, self.prior_precision = y.new_tensor(np.exp(logs))
            fit = weight @ roughly_with_label_error(predict(), rows.y_std).log_density(y)
            return float(((logs[1] - start[1]) / _PRECISION_LEEWAY) ** 2 / 2 - fit)

        best = minimize(
            cost,
            start,
            method="Nelder-Mead",
            bounds=[(math.log(MIN_STD), None), _LOG_PRECISIONS],
            options={
                "initial_simplex": start + np.array([[0, 0], [0.3, 0], [0, 3]]),
                "maxfev": _MOST_EVALUATIONS,
                "xatol": 0.02,
                "fatol": 0.02,
            },
        )
        self.noise_std, self.prior_precision = (y.new_tensor(value) for value in np.exp(best.x))

    def _variances(self) -> Tensor:
        """The posterior's, along the curvature's eigenvectors."""
        return 1 / (self.curvature.eigenvalues / self.noise_std.square() + self.prior_precision)

    def _predictor(self, x: Tensor) -> Callable[[], Predictive]:
        """Does once the work that depends on neither the noise nor the prior. `x` has passed any trunk."""
        if self.config.predictive == "linearised":
            mean, gradients = row_gradients(self.network.top(), self.config.stochastic_names, x)
            row_variance = self.curvature.row_variance(gradients)
            return lambda: Normal(
                mean, epistemic=row_variance(self._variances()), aleatoric=self.noise_std.square()
            )
        draws = self.prediction_noise(x).shared_normal(self.config.test_samples, len(self._variances()))

        def sampled() -> Mixture:
            samples = self.curvature.displace(self.weights.vector(), draws * self._variances().sqrt())
            return Mixture(self.weights.outputs(samples, x)[..., 0], self.noise_std)

        return sampled

    def predict_batch(self, batch: Batch) -> Predictive:
        return self._predictor(self.network.embed(batch))()


trainable = make_trainable(Laplace, LaplaceConfig)
