"""Averaging a likelihood and a prediction over what a row's true inputs may be.

    true x ~ N(observed x, s²)        p(y | observed x) = E[p(y | true x)]

With K draws from that prior, log mean p(y | draw) is an importance-weighted lower bound on the log of this
(Burda et al. 2016). It weighs the draws by the row's posterior, so no row needs parameters of its own.
"""

import math

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.noise import Noise, stratified_normal
from methods.core.predictive.mixture import Mixture
from search_spaces.shared_sampled_inputs import SampledInputConfig
from search_spaces.space import Shape

# In the feature's spreads. Such a std already says that the value is unknown, and wider draws would all
# fall where there are no data.
MOST_STD = 2.0
# Choosing an epoch needs only a rough prediction, and a mixture's CRPS costs the square of its size.
ROUGH_SAMPLES = 8


def marginal_nll(nll: Tensor) -> Tensor:
    """[draws, rows] → [rows]. The mean of the NLLs would count the input noise as output noise too."""
    return math.log(len(nll)) - (-nll).logsumexp(0)


def mixture_with_parts(
    means: Tensor, epistemic: Tensor, noise_variance: Tensor, propagated: Tensor
) -> Mixture:
    """From each draw's mean and its two variances, [draws, rows].

    `propagated` [rows] is the share of the means' variance that input noise causes. The rest is epistemic.
    """
    mixture = Mixture(means, (epistemic + noise_variance).sqrt())
    spread = mixture.means.var(0, correction=0)
    mixture.propagated_variance = propagated.double().minimum(spread)
    mixture.epistemic_variance = epistemic.double().mean(0) + (spread - mixture.propagated_variance)
    mixture.aleatoric_variance = noise_variance.double().expand_as(means).mean(0)
    return mixture


class TrueInputs(nn.Module):
    """Draws [samples, rows, features] around a batch's `x`, by its `x_std`."""

    def __init__(self, config: SampledInputConfig, shape: Shape) -> None:
        super().__init__()
        # It stays 0 for a feature that had no stds in training.
        self.log_factor = nn.Parameter(torch.zeros(shape.features), requires_grad=config.rescale_std)

    def forward(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        std = (batch.x_std_or_zero * self.log_factor.exp()).clamp_max(MOST_STD)
        return batch.x + std * stratified_normal(noise, samples, std.shape[-1])
