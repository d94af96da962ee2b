"""A sparse Gaussian process whose inputs are random: each row gives K draws h₁ … h_K of them.

    ℓₖ = E[log N(y | f(hₖ), σ²)]        loss = mean over rows of −log mean exp ℓₖ  +  β · KL(q ‖ prior) / N

This is the importance-weighted bound of Salimbeni et al. (2019), with the prior as the proposal.
"""

import math
from abc import abstractmethod
from functools import partial
from typing import ClassVar, TypeVar

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import label_variance, likeliest_noise, precisions
from methods.core.likelihood import MIN_STD
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.sparse import SparseGp
from methods.parts.noisy_gp.true_inputs import ROUGH_SAMPLES, TrueInputs, marginal_nll, mixture_with_parts
from search_spaces.shared_sampled_inputs import SampledInputGpConfig
from search_spaces.space import Shape

SampledConfigT = TypeVar("SampledConfigT", bound=SampledInputGpConfig)

_ROWS_SEEN, _FEWEST_EPOCHS = 100_000, 10
_DRAWS_AT_ONCE = 2048


class SampledInputGp(SparseGp[SampledConfigT]):
    prior_pace = 2.0
    # Whether all draws of a row without stds are the same.
    draws_only_stds: ClassVar[bool] = False

    def __init__(self, config: SampledConfigT, shape: Shape, seed: int, size: int) -> None:
        """`draw` gives `size` inputs for each row."""
        super().__init__(config, shape, seed, nn.Identity(), size)
        self.true_inputs = TrueInputs(config, shape)
        self.train_samples = config.input_samples

    @abstractmethod
    def draw(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        """The kernel's inputs [samples, rows, size]."""

    def start(self, rows: Rows, trainer: Trainer) -> None:
        """Set the first values. Here, as if the inputs were exact."""
        self.place_inducing_points(rows)
        self.prior.start_at_best_evidence(rows, self.seed)
        self.solve_q(trainer.batch(rows))

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The function's mean and variance [samples, rows] at `inputs` [samples, rows, size]."""
        mean, variance = self._latent(inputs.flatten(0, 1).double())
        return mean.view(len(inputs), -1), variance.view(len(inputs), -1)

    def _expected_error(self, inputs: Tensor, y: Tensor) -> Tensor:
        """E[(y − f)²], [samples, rows]."""
        mean, variance = self.moments(inputs)
        return (y - mean).square() + variance

    def _nll(self, error: Tensor, rows: Batch) -> Tensor:
        noise_variance = label_variance(self.prior.noise_variance, rows)
        return (error / noise_variance + (2 * math.pi * noise_variance).log()) / 2

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        error = self._expected_error(self.draw(batch, noise, self.train_samples), batch.y)
        return Loss(marginal_nll(self._nll(error, batch)), self.penalty())

    @torch.no_grad()
    def em_step(self, rows: Batch, generator: torch.Generator) -> None:
        """Solve for σ², then for q, with every draw weighted by its share of its row's likelihood.

        Descent alone is slow to take the input noise's part out of σ², and the intervals stay too wide.
        """
        cholesky, identity = self.prior.cholesky(self.inducing_points), torch.ones_like(self.q_mean).diag()
        gram, pull, errors = 0 * identity, torch.zeros_like(self.q_mean), []
        size, noise_variance = math.ceil(_DRAWS_AT_ONCE / self.train_samples), self.prior.noise_variance
        # In units of 1/σ², which is about to change.
        weights = noise_variance * precisions(noise_variance, rows)
        for some, own_weights in zip(rows.split(size), weights.split(size), strict=True):
            inputs = self.draw(some, Noise(generator, len(some)), self.train_samples)
            error = self._expected_error(inputs, some.y)
            shares = (-self._nll(error, some)).softmax(0)
            whitened = self.prior.whitened(self.inducing_points, inputs.flatten(0, 1).double(), cholesky)
            errors.append((shares * error).sum(0))
            shares = shares * own_weights
            gram += (whitened * shares.flatten()) @ whitened.T
            pull += whitened @ (shares * (some.y.double() - self.prior.mean.constant)).flatten()
        self.prior.likelihood.noise = likeliest_noise(torch.cat(errors), rows).clamp_min((2 * MIN_STD) ** 2)
        weight = 1 / (self.config.kl_weight * self.prior.noise_variance)
        self._set_q(identity + weight * gram, weight * pull)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        with torch.no_grad():
            self.start(data.train, trainer)
        self.maximise_bound(data, trainer, self.epochs_for(data, trainer))

    def epochs_for(self, data: TrialData, trainer: Trainer) -> int:
        most = self.config.max_epochs or max(_FEWEST_EPOCHS, _ROWS_SEEN // len(data.train))
        return min(trainer.epochs, most)

    def maximise_bound(self, data: TrialData, trainer: Trainer, epochs: int) -> None:
        config, rows = self.config, trainer.batch(data.train)
        generator = torch.Generator(rows.x.device).manual_seed(self.seed)

        def after_step(step: int, steps: int) -> None:
            if step % math.ceil(len(rows) / config.batch_size) == 0:
                self.em_step(rows, generator)

        roughly = partial(self._predict_roughly, samples=min(ROUGH_SAMPLES, config.test_samples))
        stage = BatchStage(
            "train", self.loss, config, epochs, roughly, after_step=after_step, own_state=generator
        )
        trainer.run(self, data, stage)

    def _components(self, batch: Batch, samples: int) -> tuple[Tensor, Tensor]:
        parts = [
            self.moments(self.draw(some, self.prediction_noise(batch.x), samples))
            for some in batch.split(math.ceil(_DRAWS_AT_ONCE / samples))
        ]
        means, variances = zip(*parts, strict=True)
        return torch.cat(means, 1), torch.cat(variances, 1)

    def _predict_roughly(self, batch: Batch, samples: int) -> Mixture:
        means, variances = self._components(batch, samples)
        return Mixture(means, (variances + self.prior.noise_variance).sqrt())

    def predict_batch(self, batch: Batch) -> Mixture:
        return self.mixture_of_draws(batch).merged(self.config.test_components)

    def mixture_of_draws(self, batch: Batch) -> Mixture:
        """The propagated part is the variance of the change that the stds make in each draw's mean."""
        means, variances = self._components(batch, self.config.test_samples)
        exact = means
        if batch.x_std_or_zero.any():
            exact, _ = self._components(
                Batch(batch.x), 1 if self.draws_only_stds else self.config.test_samples
            )
        propagated = (means - exact).var(0, correction=0)
        return mixture_with_parts(means, variances, self.prior.noise_variance, propagated)
