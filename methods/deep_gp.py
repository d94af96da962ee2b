"""A deep Gaussian process, by doubly stochastic variational inference (Salimbeni and Deisenroth 2017).

    h₀ = true x        hₗ = hₗ₋₁ + gₗ(hₗ₋₁) + a little noise        y ~ N(f(h_L), σ²)

Each gₗ and f is a sparse Gaussian process. A row is drawn through the layers' marginals, and the loss is
that of `parts.noisy_gp.sampled_inputs` with every layer's KL. With more features than `hidden_size`, the
first layer adds g₁ to their principal components.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.noise import Noise, stratified_normal
from methods.core.rows import Rows
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, at_most, mean_distance
from methods.parts.noisy_gp.sampled_inputs import SampledInputGp
from methods.running.trainable import make_trainable
from search_spaces.deep_gp import DeepGpConfig
from search_spaces.space import Shape

# A layer starts close to the identity, so that the last one can learn from the first step.
_START_VARIANCE, _START_NOISE, _START_LOG_ROOT = 0.05, 1e-4, -1.0
# Adam steps every entry of a root at once. At full pace their jitter swamps the layer's variance.
_ROOT_PACE = 0.2
_PCA_ROWS = 4096


class HiddenLayer(nn.Module):
    """Whitened as in `parts.gp.sparse`. The outputs share a kernel, and each has its own q(u)."""

    def __init__(self, config: DeepGpConfig, inputs: int, outputs: int, pace: float) -> None:
        super().__init__()
        self.prior = GpPrior(config, inputs, pace)
        self.projection: Tensor = nn.Buffer(torch.eye(inputs, outputs, dtype=torch.float64))
        self.set_inducing_points(torch.empty(0, inputs, dtype=torch.float64))

    def set_inducing_points(self, points: Tensor) -> None:
        outputs, count = self.projection.shape[1], len(points)
        self.inducing_points = nn.Parameter(points.clone())
        self.q_mean = nn.Parameter(points.new_zeros(outputs, count))
        self.q_log_diagonal = nn.Parameter(points.new_full((outputs, count), _START_LOG_ROOT))
        self.q_below = nn.Parameter(points.new_zeros(outputs, count, count))

    def start_at(self, points: Tensor) -> None:
        self.set_inducing_points(points)
        self.prior.start_at(mean_distance(points), _START_NOISE)
        self.prior.kernel.outputscale = _START_VARIANCE

    @property
    def q_root(self) -> Tensor:
        return _ROOT_PACE * self.q_below.tril(-1) + self.q_log_diagonal.exp().diag_embed()

    def kl(self) -> Tensor:
        squares = self.q_root.square().sum() + self.q_mean.square().sum()
        return (squares - self.q_mean.numel()) / 2 - self.q_log_diagonal.sum()

    def moments(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The next layer's mean and variance [rows, outputs], from `h` [rows, inputs]."""
        prior = self.prior
        whitened = prior.whitened(self.inducing_points, h)
        unexplained = (prior.variance(h) - whitened.square().sum(0)).clamp_min(0) + prior.noise_variance
        roots = self.q_root.mT.flatten(0, 1)
        # The costliest product. A sum of squares needs no float64 to give a gradient.
        rooted = roots.float() @ whitened.float() if self.training else roots @ whitened
        variance = unexplained + rooted.square().unflatten(0, self.q_mean.shape).sum(1)
        return h @ self.projection + prior.mean.constant + (self.q_mean @ whitened).T, variance.T

    def forward(self, h: Tensor, noise: Noise) -> Tensor:
        """[samples, rows, inputs] → [samples, rows, outputs]."""
        mean, variance = (part.unflatten(0, h.shape[:2]) for part in self.moments(h.flatten(0, 1)))
        # In training, a row's draws of its inputs compete for its target. They share the layer's noise,
        # or the lucky ones would win, and epistemic variance would pass for noise.
        width = mean.shape[-1]
        draws = stratified_normal(noise, len(h), width) if noise.predicting else noise.row_normal(1, width)
        return mean + variance.sqrt() * draws


class DeepGp(SampledInputGp[DeepGpConfig]):
    def __init__(self, config: DeepGpConfig, shape: Shape, seed: int) -> None:
        sizes = [shape.features, *[min(shape.features, config.hidden_size)] * config.hidden_layers]
        super().__init__(config, shape, seed, sizes[-1])
        self.layers = [HiddenLayer(config, *pair, self.prior_pace) for pair in itertools.pairwise(sizes)]
        self.hidden = nn.ModuleList(self.layers)
        if not shape.noisy:
            self.train_samples = 1

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        for number, layer in enumerate(self.layers):
            layer.set_inducing_points(state[f"hidden.{number}.inducing_points"])
        super().import_state(state)

    def start(self, rows: Rows, trainer: Trainer) -> None:
        if self.layers:
            first = self.layers[0]
            features, size = first.projection.shape
            if size < features:
                _, axes = np.linalg.eigh(np.cov(at_most(rows, _PCA_ROWS, self.seed).x.T, ddof=0))
                first.projection.copy_(torch.tensor(axes[:, -size:]))
            self.place_inducing_points(rows)
            first.start_at(self.inducing_points)
            for layer in self.layers[1:]:
                layer.start_at(self.inducing_points @ first.projection)
            rows = replace(rows, x=rows.x @ first.projection.float().cpu().numpy())
        super().start(rows, trainer)

    def draw(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        h = self.true_inputs(batch, noise, samples).double()
        for layer in self.layers:
            h = layer(h, noise)
        return h

    def kl(self) -> Tensor:
        return sum((layer.kl() for layer in self.layers), super().kl())


trainable = make_trainable(DeepGp, DeepGpConfig)
