"""The mixture of Gaussians, which has a closed-form CRPS and a fast quantile."""

import math
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn import functional

from methods.core.predictive.normal import Normal, expected_distance
from methods.core.predictive.pool import LinearPool

# Pairs of components times rows that one block of the CRPS holds: small enough to stay in cache.
_BLOCK = 1 << 17
_ROUGH_NEIGHBOURS = 3
_ROUGH_SAMPLES = 5
_MOST_NEWTON_STEPS = 80
# In standard deviations.
_QUANTILE_TOLERANCE = 1e-11


class Mixture(LinearPool):
    """A mixture of Gaussians, from `means` and `stds` [components, rows].

    With equal weights the components are a model's samples: the spread of their means is epistemic, and
    the mean of their variances aleatoric. With `weights`, which sum to 1 in each row, all of it is aleatoric.
    """

    def __init__(self, means: Tensor, stds: Tensor, weights: Tensor | None = None) -> None:
        self.means, self.stds = torch.broadcast_tensors(means.double(), stds.double())
        super().__init__(Normal(self.means, aleatoric=self.stds.square()), weights)
        if weights is not None:
            self.set_parts({"aleatoric_variance": self.variance})

    def merged(self, count: int | None) -> "Mixture":
        """Of equal weights: at most `count` components, with the same mean, variance and parts.

        Tails need many draws, but scores cost their square. So neighbours by their means become one Gaussian:
        many in the middle, and few at the ends.
        """
        draws = len(self.means)
        if count is None or draws <= count:
            return self
        # The edges of the groups are spaced as a cosine's values.
        places = (torch.arange(draws, dtype=torch.float64) + 0.5) / draws
        _, group = (count / math.pi * (1 - 2 * places).acos()).long().unique(return_inverse=True)
        members = functional.one_hot(group).T.to(self.means)
        sizes = members.sum(1, keepdim=True)
        ordered, order = self.means.sort(dim=0, stable=True)
        means = members @ ordered / sizes
        squares = (ordered - members.T @ means).square() + self.stds.gather(0, order).square()
        mixture = Mixture(means, (members @ squares / sizes).sqrt(), sizes.expand_as(means))
        mixture.set_parts(self.parts)
        return mixture

    def quantile(self, probability: float) -> Tensor:
        """Newton's method, which gives way to bisection wherever it leaves the bracket or stalls."""
        # The mixture's quantile lies between its components' quantiles.
        normal = NormalDist().inv_cdf(probability)
        std = self.variance.sqrt()
        low, high = (self.means + normal * self.stds).aminmax(dim=0)
        y = (self.mean + normal * std).clamp(low, high)
        step = high - low
        settled = torch.zeros_like(y, dtype=torch.bool)
        for _ in range(_MOST_NEWTON_STEPS):
            z = (y - self.means) / self.stds
            excess = self._average(torch.special.ndtr(z)) - probability
            density = self._average((-0.5 * z.square()).exp() / self.stds) / math.sqrt(2 * math.pi)
            low, high = torch.where(excess < 0, y, low), torch.where(excess < 0, high, y)
            newton = y - excess / density
            sound = (low <= newton) & (newton <= high) & (2 * (newton - y).abs() <= step.abs())
            step = (torch.where(sound, newton, (low + high) / 2) - y).masked_fill(settled, 0)
            y = y + step
            settled = ~(step.abs() > _QUANTILE_TOLERANCE * std)
            if settled.all():
                break
        return y

    def crps(self, y: Tensor) -> Tensor:
        """Exact (Grimit et al. 2006): the difference of two components is Gaussian."""
        count = len(self.means)
        return self._crps(y, *torch.triu_indices(count, count, offset=1, device=self.means.device))

    def rough_crps(self, y: Tensor) -> Tensor:
        """Samples are exchangeable, so each one's next few neighbours stand for all its pairs."""
        count = len(self.means)
        if self._weights is not None or count <= 2 * _ROUGH_NEIGHBOURS + 1:
            return self.crps(y)
        pairs = torch.arange(count * _ROUGH_NEIGHBOURS, device=self.means.device)
        return self._crps(y, pairs % count, (pairs + pairs // count + 1) % count)

    def _crps(self, y: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """`first` and `second` number the pairs of components that stand for all pairs."""
        count = len(self.means)
        size = max(1, _BLOCK // max(1, len(first)))
        between = []
        for start in range(0, len(self.mean), size):
            rows = slice(start, start + size)
            means, variances = self.means[:, rows], self.stds[:, rows].square()
            gaps = expected_distance(
                means[first] - means[second], (variances[first] + variances[second]).sqrt()
            )
            if self._weights is None:
                between.append(gaps.sum(0) * ((count - 1) / (2 * count * max(1, len(first)))))
            else:
                between.append((self._weights[first, rows] * self._weights[second, rows] * gaps).sum(0))
        own_weight = 1 / count if self._weights is None else self._weights
        to_truth = expected_distance(y - self.means, self.stds)
        return self._average(to_truth - own_weight * self.stds / math.sqrt(math.pi)) - torch.cat(between)


class PooledMixtures(Mixture):
    """A model's samples, each of them a mixture. The arguments are [samples, components, rows]."""

    def __init__(self, means: Tensor, stds: Tensor, weights: Tensor) -> None:
        super().__init__(means.flatten(0, 1), stds.flatten(0, 1), weights.flatten(0, 1))
        self._few = [part[:_ROUGH_SAMPLES].flatten(0, 1) for part in (means, stds, weights)]
        epistemic = (weights.double() * means).sum(1).var(0, correction=0).minimum(self.variance)
        self.set_parts({"epistemic_variance": epistemic, "aleatoric_variance": self.variance - epistemic})

    def rough_crps(self, y: Tensor) -> Tensor:
        return Mixture(*self._few).crps(y)
