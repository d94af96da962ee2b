"""A noise contrastive prior (Hafner et al. 2018).

The mean's last layer has Gaussian weights, so the mean at x is N(m(x), v(x)). A prior on the outputs, not on
the weights, asks for epistemic uncertainty at rows that noise has moved away from the data:

    x̃ = x + N(0, contrast_std²)

    loss = E[−log N(y | mean, σ²(x))]  +  γ · KL( N(y, output_prior_std²) ‖ N(m(x̃), v(x̃)) )

With input stds, the first term averages the likelihood over draws of the true x.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.likelihood import MIN_STD, gaussian_nll
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.noisy_gp.true_inputs import ROUGH_SAMPLES, TrueInputs, marginal_nll, mixture_with_parts
from methods.running.trainable import make_trainable
from search_spaces.ncp import NcpConfig
from search_spaces.space import Shape

_START_LOG_STD = -3.0
_DRAWS_AT_ONCE = 16_384


class UncertainHead(nn.Linear):
    """A linear layer's outputs, then the variance that independent Gaussian weights give the first."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.log_std = nn.Parameter(torch.full((1, inputs), _START_LOG_STD))

    def forward(self, x: Tensor) -> Tensor:
        variance = functional.linear(x.square(), (2 * self.log_std).exp()) + MIN_STD**2
        return torch.cat([super().forward(x), variance], -1)


def _layer(name: str, inputs: int, outputs: int) -> nn.Module:
    return (UncertainHead if name == "head" else nn.Linear)(inputs, outputs)


class Ncp(LikelihoodNetwork[NcpConfig]):
    def __init__(self, config: NcpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.true_inputs = TrueInputs(config, shape)
        self.network = Network(config, shape, self.output.width, _layer)

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """m, v and σ, each [samples, rows]."""
        outputs = self.network(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        mean, std = self.output(outputs)
        return mean, outputs[..., -1], std

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        config, observed = self.config, batch.x[None]
        perturbed = observed + config.contrast_std * noise.row_normal(1, self.shape.features)
        inputs = self.true_inputs(batch, noise, config.input_samples) if self.shape.noisy else observed
        mean, epistemic, std = self.moments(torch.cat([perturbed, inputs]))
        ratio = config.output_prior_std**2 / epistemic[0]
        kl = (ratio - ratio.log() - 1 + (mean[0] - batch.y).square() / epistemic[0]) / 2
        std = std[1:] if batch.y_std is None else std[1:].hypot(batch.y_std)
        nll = gaussian_nll(mean[1:], std, batch.y) + epistemic[1:] / (2 * std.square())
        return Loss(marginal_nll(nll) + config.contrast_weight * kl)

    def _mixture(self, batch: Batch, samples: int) -> Mixture:
        # Without stds every draw is the same.
        samples = samples if batch.x_std_or_zero.any() else 1
        parts = [
            self.moments(self.true_inputs(some, self.prediction_noise(batch.x), samples))
            for some in batch.split(1 + _DRAWS_AT_ONCE // samples)
        ]
        means, epistemic, std = (torch.cat(each, 1) for each in zip(*parts, strict=True))
        return mixture_with_parts(means, epistemic, std.square(), means.var(0, correction=0))

    def predict_roughly(self, batch: Batch) -> Mixture:
        return self._mixture(batch, min(ROUGH_SAMPLES, self.config.test_samples))

    def predict_batch(self, batch: Batch) -> Mixture:
        return self._mixture(batch, self.config.test_samples).merged(self.config.test_components)


trainable = make_trainable(Ncp, NcpConfig)
