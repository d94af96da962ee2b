"""The spectral-normalised neural Gaussian process (Liu et al. 2020, 2023).

A linear map and residual layers, h ← h + activation(Wh + b) with every ‖W‖₂ ≤ bound, keep distant rows apart.
On them stand D fixed random features of an RBF kernel (Rahimi and Recht 2007):

    f(x) = βᵀφ,    φ = √(2/D) · cos(Ωh/ℓ + b),    Ω ~ N(0, 1),  b ~ U(0, 2π),  β ~ N(0, I)

Training finds the mode. Laplace's posterior around it has the precision I + Σ φφᵀ/σ², over the training rows.
"""

import math

import torch
from torch import Tensor, nn

from methods.core.backbones import ACTIVATIONS
from methods.core.batch import Batch
from methods.core.columns import ROWS_AT_ONCE
from methods.core.label_noise import label_variance
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.gp.spectral import BoundedOperator, SpectralLinear, bounded_trunk
from methods.parts.last_layer import BayesianLastLayer
from methods.running.trainable import make_trainable
from search_spaces.sngp import SngpConfig
from search_spaces.space import Shape


class Sngp(BayesianLastLayer[SngpConfig]):
    def __init__(self, config: SngpConfig, shape: Shape, seed: int) -> None:
        width, bound, count = config.width, config.lipschitz_bound, config.random_features
        super().__init__(config, shape, seed, count)
        self.trunk = bounded_trunk(config, shape, bound) if config.has_trunk(shape) else None
        self.first = SpectralLinear(self.trunk.size if self.trunk else shape.features, width, bound)
        self.residuals = nn.ModuleList(SpectralLinear(width, width, bound) for _ in range(config.depth))
        self.bounded_layers = [
            layer for layer in self.modules() if isinstance(layer, SpectralLinear | BoundedOperator)
        ]
        self.frequencies: Tensor = nn.Buffer(torch.randn(width, count) / config.lengthscale)
        self.phases: Tensor = nn.Buffer(2 * math.pi * torch.rand(count))
        # Of the posterior's covariance, which is RRᵀ. It is found after training.
        self.root: Tensor = nn.Buffer(torch.zeros(count, count))

    def derive_from_state(self) -> None:
        """The exact norms, in the precision that predicts."""
        for layer in (self.first, *self.residuals):
            layer.eval()

    def hidden(self, batch: Batch) -> Tensor:
        hidden = self.first(self.trunk(batch) if self.trunk else batch.x)
        for layer in self.residuals:
            hidden = hidden + ACTIVATIONS[self.config.activation](layer(hidden))
        return hidden

    def features(self, hidden: Tensor) -> Tensor:
        return math.sqrt(2 / len(self.phases)) * torch.addmm(self.phases, hidden, self.frequencies).cos()

    def covariance_root(self) -> Tensor:
        return self.root

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        outputs, _ = self(batch)
        return Loss(self.output.nll(outputs, batch), self.mean.square().sum() / (2 * self.shape.rows))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        def track_norms(step: int, steps: int) -> None:
            for layer in self.bounded_layers:
                layer.power_iterate(1)

        self.descend(data, trainer, after_step=track_norms)

    @torch.no_grad()
    def find_posterior(self, rows: Batch) -> None:
        """A row at a bound counts as if it were measured there."""
        identity = torch.ones_like(self.mean, dtype=torch.float64).diag()
        precision = identity.clone()
        for some in rows.split(ROWS_AT_ONCE):
            outputs, features = self(some)
            curvature = 1 / label_variance((self.widening * self.output(outputs)[1]).square(), some)
            if some.weight is not None:
                curvature = curvature * some.weight
            scaled = (features * curvature.sqrt()[:, None]).double()
            precision += scaled.T @ scaled
        cholesky = torch.linalg.cholesky(precision)
        self.root.copy_(torch.linalg.solve_triangular(cholesky.T, identity, upper=True))


trainable = make_trainable(Sngp, SngpConfig)
