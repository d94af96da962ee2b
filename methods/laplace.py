"""The Laplace approximation (MacKay 1992; Daxberger et al. 2021; appendix, equations 37 to 44).

Around weights θ that minimise the squared error, with J a row's gradient in the weights:

    posterior = N(θ, H⁻¹),    H = Σ JᵀJ / σ² + prior precision · I

The linearised prediction is N(f(x), J H⁻¹ Jᵀ + σ²). The sampled one is a mixture over draws of the weights.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.label_noise import likeliest_noise, precisions, relative_weights
from methods.core.last_blocks import LastBlocks
from methods.core.likelihood import MIN_STD
from methods.core.method import BatchMethod
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import roughly_with_label_error
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows, TrialData
from methods.core.training import Trainer
from methods.parts.curvature.blocks import BlockCurvature
from methods.parts.curvature.posteriors import DenseCurvature, FactoredCurvature, row_gradients
from methods.parts.held_out_rows import MOST_HELD_OUT, hold_out, last_epochs, on_all_rows
from methods.parts.mean_training import mean_stage
from methods.parts.sampling.stochastic_weights import StochasticWeights
from methods.running.trainable import make_trainable
from search_spaces.laplace import LaplaceConfig
from search_spaces.space import Shape

_LOG_PRECISIONS = (math.log(1e-4), math.log(1e12))
# How far, in log precision, one standard deviation of evidence from the held-out rows moves the prior.
_PRECISION_LEEWAY = 1.0
_MOST_EVALUATIONS = 60


class Laplace(BatchMethod[LaplaceConfig]):
    def __init__(self, config: LaplaceConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1)
        self.weights = StochasticWeights(self.network.top(), config.stochastic_names)
        dense = config.hessian == "full" or config.subnetwork != "none"
        self.curvature = DenseCurvature() if dense else FactoredCurvature(self.weights.parameters())
        self.block_curvature: BlockCurvature | None = None
        if self.network.embedding is not None and config.stochastic_blocks:
            self.block_curvature = BlockCurvature(
                LastBlocks(self.network.embedding, config.stochastic_blocks)
            )
        self.noise_std: Tensor = nn.Buffer(torch.tensor(1.0))
        self.prior_precision: Tensor = nn.Buffer(torch.tensor(1.0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        from methods.parts.curvature.gauss_newton import measure_curvature

        rows, held_out = (trainer.batch(some).double() for some in self._train(data, trainer))
        held_out = held_out.at_most(MOST_HELD_OUT)
        # A trunk stays in float32, for speed.
        top = self.network.top().double()
        self.requires_grad_(False)
        x, errors = self.network.embed(rows), (self.network(held_out)[:, 0] - held_out.y).square()
        for parameter in self.weights.parameters():
            parameter.requires_grad_()
        noise_variance = likeliest_noise(errors, held_out).clamp_min(MIN_STD**2)
        row_weight = noise_variance * precisions(noise_variance, rows)
        is_uneven = rows.weight is not None or rows.y_std is not None
        measure_curvature(self.curvature, self.config, top, x, rows.y, row_weight if is_uneven else None)
        if self.block_curvature is not None:
            self.block_curvature.measure(top, rows, row_weight)
        self._fit_noise_and_prior(held_out, float(noise_variance.sqrt()))

    def _train(self, data: TrialData, trainer: Trainer) -> tuple[Rows, Rows]:
        """Find the weights. Gives the rows for the curvature, and the held-out rows.

        The targets of those are moved, so that their errors stay as they were before they trained.
        """
        rest, held_out = hold_out(data, self.seed)
        stage = mean_stage("map", self.network, trainer.epochs - last_epochs(trainer))
        trainer.run(self, rest, stage)
        errors = held_out.y - self._means(held_out, trainer)
        trainer.run(self, data, on_all_rows(stage, trainer))
        return rest.train, replace(held_out, y=self._means(held_out, trainer) + errors)

    @torch.no_grad()
    def _means(self, rows: Rows, trainer: Trainer) -> NDArray[np.float32]:
        return self.network(trainer.batch(rows))[:, 0].numpy(force=True)

    def precision_by_evidence(self, noise_std: float) -> float:
        """The prior precision of the highest marginal likelihood on the training rows."""
        from scipy.optimize import minimize_scalar

        weights = self.weights.vector()
        if isinstance(self.curvature, DenseCurvature):
            weights = weights[self.curvature.indices]
        size, curvatures = weights.square().sum(), self.curvature.eigenvalues
        counts = torch.ones_like(curvatures)
        if blocks := self.block_curvature:
            size = size + sum(weight.detach().square().sum() for weight in blocks.blocks.weights())
            curvatures, counts = torch.cat([curvatures, blocks.levels]), torch.cat([counts, blocks.counts()])

        def cost(log_precision: float) -> float:
            precision = math.exp(log_precision)
            return float(precision * size + counts @ (curvatures / (noise_std**2 * precision)).log1p())

        return math.exp(minimize_scalar(cost, bounds=_LOG_PRECISIONS).x)

    @torch.no_grad()
    def _fit_noise_and_prior(self, rows: Batch, residual: float) -> None:
        """Maximise the held-out likelihood, with the log precision held near the evidence's choice.

        Held-out rows lie among the training rows, so alone they often accept no epistemic variance.
        """
        from scipy.optimize import minimize

        y, weight = rows.y, relative_weights(rows)
        start = np.log([residual, self.precision_by_evidence(residual)])
        predict = self._predictor(rows)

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

    def _variances(self, eigenvalues: Tensor) -> Tensor:
        """The posterior's, along the curvature's eigenvectors."""
        return 1 / (eigenvalues / self.noise_std.square() + self.prior_precision)

    def _predictor(self, batch: Batch) -> Callable[[], Predictive]:
        """Does once the work that depends on neither the noise nor the prior."""
        return self._linearised(batch) if self.config.predictive == "linearised" else self._sampled(batch)

    def _linearised(self, batch: Batch) -> Callable[[], Normal]:
        top, blocks = self.network.top(), self.block_curvature
        x, squares = blocks.features_and_squares(top, batch) if blocks else (self.network.embed(batch), None)
        mean, gradients = row_gradients(top, self.config.stochastic_names, x)
        row_variance = self.curvature.row_variance(gradients)

        def predict() -> Normal:
            epistemic = row_variance(self._variances(self.curvature.eigenvalues))
            if blocks and squares is not None:
                epistemic = epistemic + squares @ self._variances(blocks.levels)
            return Normal(mean, epistemic=epistemic, aleatoric=self.noise_std.square())

        return predict

    def _sampled(self, batch: Batch) -> Callable[[], Mixture]:
        x, eigenvalues = self.network.embed(batch), self.curvature.eigenvalues
        draws = self.prediction_noise(x).shared_normal(self.config.test_samples, len(eigenvalues))

        def predict() -> Mixture:
            steps = draws * self._variances(eigenvalues).sqrt()
            samples = self.curvature.displace(self.weights.vector(), steps)
            return Mixture(self.weights.outputs(samples, x)[..., 0], self.noise_std)

        return predict

    def predict_batch(self, batch: Batch) -> Predictive:
        return self._predictor(batch)()


trainable = make_trainable(Laplace, LaplaceConfig)
