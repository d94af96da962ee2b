import math
from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from methods.core.predictive.base import PARTS, Predictive


def _z_score(error: Tensor, std: Tensor) -> Tensor:
    # The floor turns 0/0 into 0, so a zero spread scores like a point forecast.
    return error / std.clamp_min(torch.finfo(std.dtype).tiny)


def expected_distance(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²)."""
    z = _z_score(mean, std)
    return mean * torch.erf(z / math.sqrt(2)) + std * math.sqrt(2 / math.pi) * torch.exp(-0.5 * z.square())


class Normal(Predictive):
    """A Gaussian whose variance is the sum of the parts given. Tensors may have leading dimensions."""

    def __init__(
        self,
        mean: Tensor,
        *,
        epistemic: Tensor | None = None,
        aleatoric: Tensor | None = None,
        propagated: Tensor | None = None,
    ) -> None:
        self.mean = mean.double()
        self.variance = torch.zeros_like(self.mean)
        for name, part in zip(PARTS, (epistemic, aleatoric, propagated), strict=True):
            if part is not None:
                setattr(self, name, part.double().expand_as(self.mean))
                self.variance = self.variance + part

    @classmethod
    def from_means(cls, means: Tensor) -> "Normal":
        """The mean and spread of point forecasts [members, rows]. One member has spread 0."""
        means = means.double()
        return cls(means.mean(0), epistemic=means.var(0, correction=0))

    def quantile(self, probability: float) -> Tensor:
        return self.mean + NormalDist().inv_cdf(probability) * self.variance.sqrt()

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        probits = torch.special.ndtri(self.mean.new_tensor(probabilities))
        return self.mean + probits[:, None] * self.variance.sqrt()

    def cdf(self, y: Tensor) -> Tensor:
        return torch.special.ndtr(_z_score(y - self.mean, self.variance.sqrt()))

    def log_density(self, y: Tensor) -> Tensor:
        return -0.5 * ((y - self.mean).square() / self.variance + (2 * math.pi * self.variance).log())

    def log_mgf(self, t: float) -> Tensor:
        return t * self.mean + t**2 * self.variance / 2

    def crps(self, y: Tensor) -> Tensor:
        std = self.variance.sqrt()
        return expected_distance(y - self.mean, std) - std / math.sqrt(math.pi)
