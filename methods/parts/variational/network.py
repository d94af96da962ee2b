"""Mean-field Gaussian weights, held by bayesian-torch's layers."""

import torch
from bayesian_torch.layers import LinearFlipout, LinearReparameterization
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network, SampledLayer
from methods.core.noise import Noise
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
    """A network whose `config.stochastic_layers` have Gaussian weights."""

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

    def _joined(self) -> tuple[Tensor, Tensor]:
        """All stochastic weights' means and stds, as two vectors: fewer operations than layer by layer."""
        means = [t.flatten() for layer in self.posteriors for t in (layer.mu_weight, layer.mu_bias)]
        rhos = [t.flatten() for layer in self.posteriors for t in (layer.rho_weight, layer.rho_bias)]
        return torch.cat(means), functional.softplus(torch.cat(rhos))

    def _kl_terms(self) -> Tensor:
        """Each weight's KL(q ‖ prior)."""
        (means, stds), config = self._joined(), self.config
        ratios, gaps = stds / config.prior_std, (means - config.prior_mean) / config.prior_std
        return 0.5 * (torch.addcmul(gaps.square(), ratios, ratios) - 1) - ratios.log()

    def kl(self) -> Tensor:
        """KL(q ‖ prior), summed over every stochastic weight."""
        return self._kl_terms().sum()

    def _summed_mean_kls(self) -> Tensor:
        """The sum of the layers' `kl_loss`."""
        return self._kl_terms() @ self.shares

    def penalty(self, train_rows: int) -> Tensor:
        """The weighted KL term that is added to the mean NLL."""
        if self.config.kl_scaling == "tensor_mean":
            return self._summed_mean_kls() * (self.config.beta / train_rows)
        return self.kl() * (self.config.beta / 1000 / train_rows)
