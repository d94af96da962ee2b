"""The mean and covariance of a network's units, carried through Gaussian weights and ReLUs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Moments(NamedTuple):
    """Each row's units: `mean` and `variance` [rows, units], and `covariance` [rows, units, units].

    `covariance` is None where the units are independent.
    """

    mean: Tensor
    variance: Tensor
    covariance: Tensor | None = None

    def matrix(self) -> Tensor:
        return self.variance.diag_embed() if self.covariance is None else self.covariance


class GaussianLinear(nn.Linear):
    """Independent weights with means `weight` and `bias`, and stds softplus(ρ). Called, it uses the means."""

    def __init__(self, inputs: int, outputs: int, rho: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_rho = nn.Parameter(torch.full_like(self.weight, rho))
        self.bias_rho = nn.Parameter(torch.full_like(self.bias, rho))

    def own_variance(self, second_moment: Tensor) -> Tensor:
        """What the weights' spread adds to each output, given E[input²]. Outputs share none of it."""
        stds = functional.softplus(self.weight_rho), functional.softplus(self.bias_rho)
        return functional.linear(second_moment, *(std.square() for std in stds))

    def from_features(self, x: Tensor) -> Moments:
        return Moments(self(x), self.own_variance(x.square()))

    def propagate(self, inputs: Moments, correlated: bool) -> Moments:
        """Exact for any distribution of the inputs. Unless `correlated`, outputs are taken as independent."""
        mean, weight = self(inputs.mean), self.weight
        own = self.own_variance(inputs.mean.square() + inputs.variance)
        if not correlated:
            return Moments(mean, own + functional.linear(inputs.variance, weight.square()))
        if inputs.covariance is None:
            # One large product is several times faster than a small one for each row.
            pairs = weight.T[:, :, None] * weight.T[:, None]
            carried = (inputs.variance @ pairs.flatten(1)).unflatten(1, pairs.shape[1:])
        else:
            carried = (inputs.covariance @ weight.T).mT @ weight.T
        variance = own + carried.diagonal(dim1=1, dim2=2)
        return Moments(mean, variance, carried.diagonal_scatter(variance, dim1=1, dim2=2))

    def kl(self, prior_variance: Tensor | float) -> Tensor:
        """KL(q ‖ N(0, prior_variance)), summed over the weights and the biases."""
        means, variances = self.flat()
        return (
            (variances + means.square()) / prior_variance - 1 - (variances / prior_variance).log()
        ).sum() / 2

    def flat(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance of every weight and bias."""
        rhos = torch.cat([self.weight_rho.flatten(), self.bias_rho])
        return torch.cat([self.weight.flatten(), self.bias]), functional.softplus(rhos).square()


def through_relu(units: Moments) -> Moments:
    """For Gaussian units. Means and variances are exact.

    Covariances are the first two terms of Mehler's series, Σₖ Cᵢⱼᵏ E[f⁽ᵏ⁾]ᵢ E[f⁽ᵏ⁾]ⱼ / k!, where for the
    ReLU E[f′] = Φ(μ/σ) and E[f″] = φ(μ/σ)/σ. Unlike a fitted formula, that stays positive semidefinite.
    """
    std = units.variance.sqrt()
    # Beyond 6 a unit is linear or silent, and the variance below would be all rounding.
    z = (units.mean / std).clamp(-6, 6)
    active, density = torch.special.ndtr(z), torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
    mean = units.mean * active + std * density
    share = active + z * (z * active * (1 - active) + density * (1 - 2 * active)) - density.square()
    variance = units.variance * share.clamp_min(0)
    if units.covariance is None:
        return Moments(mean, variance)
    bend = density / std / math.sqrt(2)
    slopes, bends = active[:, :, None] * active[:, None], bend[:, :, None] * bend[:, None]
    covariance = units.covariance * slopes.addcmul(units.covariance, bends)
    return Moments(mean, variance, covariance.diagonal_scatter(variance, dim1=1, dim2=2))
