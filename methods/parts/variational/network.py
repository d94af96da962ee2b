"""Mean-field Gaussian weights, held by bayesian-torch's layers."""

import torch
from bayesian_torch.layers import LinearFlipout, LinearReparameterization
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network, SampledLayer
from methods.core.batch import Inputs, as_batch
from methods.core.last_blocks import LastBlocks
from methods.core.noise import Noise
from methods.parts.variational.blocks import VariationalBlocks, gaussian_kls
from search_spaces.shared import BnnConfig
from search_spaces.space import Shape


class VariationalLinear(SampledLayer):
    """W = μ + softplus(ρ)·ε, for all samples at once.

    We draw ε ourselves: bayesian-torch overwrites its one noise buffer in place, so S forward passes
    before one backward shrink ρ's gradient to 1/S.
    """

    def __init__(self, config: BnnConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.flipout = config.layer_type == "flipout"
        self.posterior = (LinearFlipout if self.flipout else LinearReparameterization)(
            inputs,
            outputs,
            prior_mean=config.prior_mean,
            prior_variance=config.prior_std,  # Despite its name, a standard deviation.
            posterior_rho_init=config.rho_init,
        )
        # It keeps this in a tuple, on which the models of a cohort would have to agree.
        self.posterior.posterior_rho_init = config.rho_init
        # Its own first means have std 0.1 whatever the fan-in.
        start = nn.Linear(inputs, outputs)
        with torch.no_grad():
            self.posterior.mu_weight.copy_(start.weight + config.posterior_mean_init)
            self.posterior.mu_bias.copy_(start.bias + config.posterior_mean_init)

    def forward(self, x: Tensor, noise: Noise | None, samples: int) -> Tensor:
        layer = self.posterior
        if noise is None:
            return functional.linear(x, layer.mu_weight, layer.mu_bias)
        outputs, inputs = layer.mu_weight.shape
        weight_noise = functional.softplus(layer.rho_weight) * noise.shared_normal(samples, outputs, inputs)
        bias_noise = functional.softplus(layer.rho_bias) * noise.shared_normal(samples, 1, outputs)
        # Flipout's signs would make a prediction depend on the row's position.
        if self.flipout and not noise.predicting:
            flipped = x * noise.row_normal(1, inputs).sign()
            perturbation = torch.baddbmm(bias_noise, flipped.expand(samples, -1, -1), weight_noise.mT)
            mean = functional.linear(x, layer.mu_weight, layer.mu_bias)
            return torch.addcmul(mean, perturbation, noise.row_normal(1, outputs).sign())
        weights = layer.mu_weight + weight_noise
        return torch.baddbmm(layer.mu_bias + bias_noise, x.expand(samples, -1, -1), weights.mT)


class VariationalNetwork(Network):
    """A network whose `config.stochastic_layers` and `config.stochastic_blocks` have Gaussian weights."""

    config: BnnConfig

    def __init__(self, config: BnnConfig, shape: Shape | int, outputs: int, extra_inputs: int = 0) -> None:
        stochastic = config.stochastic_names

        def make_layer(name: str, inputs: int, outputs: int) -> nn.Module:
            return (
                VariationalLinear(config, inputs, outputs)
                if name in stochastic
                else nn.Linear(inputs, outputs)
            )

        super().__init__(config, shape, outputs, make_layer, extra_inputs=extra_inputs)
        self.posteriors = [
            layer.posterior for layer in self.children() if isinstance(layer, VariationalLinear)
        ]
        sizes = torch.tensor(
            [t.numel() for layer in self.posteriors for t in (layer.mu_weight, layer.mu_bias)]
        )
        # Each weight's share of its tensor.
        self.shares: Tensor = nn.Buffer((1 / sizes).repeat_interleave(sizes), persistent=False)
        self.blocks: VariationalBlocks | None = None
        if self.embedding is not None and config.stochastic_blocks:
            self.blocks = VariationalBlocks(config, LastBlocks(self.embedding, config.stochastic_blocks))

    def sampled_features(self, x: Inputs, noise: Noise | None, samples: int) -> Tensor:
        """What the first hidden layer reads, [(samples,) rows, size]. Only stochastic blocks add the axis."""
        if self.blocks is None or noise is None:
            return self.embed(x)
        return self.blocks(as_batch(x), noise, samples)

    def forward(self, x: Inputs, noise: Noise | None = None, samples: int = 1) -> Tensor:
        return self.from_features(self.sampled_features(x, noise, samples), noise, samples)

    def _joined(self) -> tuple[Tensor, Tensor]:
        """All stochastic weights' means and stds, as two vectors: fewer operations than layer by layer."""
        means = [t.flatten() for layer in self.posteriors for t in (layer.mu_weight, layer.mu_bias)]
        rhos = [t.flatten() for layer in self.posteriors for t in (layer.rho_weight, layer.rho_bias)]
        return torch.cat(means), functional.softplus(torch.cat(rhos))

    def _kl_terms(self) -> Tensor:
        return gaussian_kls(*self._joined(), self.config)

    def kl(self) -> Tensor:
        """KL(q ‖ prior), summed over every stochastic weight above the trunk."""
        return self._kl_terms().sum()

    def _summed_mean_kls(self) -> Tensor:
        """The sum of the layers' `kl_loss`."""
        return self._kl_terms() @ self.shares

    def penalty(self, train_rows: int) -> Tensor:
        """The weighted KL term that is added to the mean NLL."""
        if self.config.kl_scaling == "tensor_mean":
            penalty = self._summed_mean_kls() * (self.config.beta / train_rows)
        else:
            penalty = self.kl() * (self.config.beta / 1000 / train_rows)
        if self.blocks is None:
            return penalty
        # Summed over far more weights than there are images, the KL would turn the blocks into noise.
        return penalty + self.blocks.summed_mean_kls() * (self.config.beta / train_rows)
