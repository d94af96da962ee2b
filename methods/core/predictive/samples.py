import torch
from torch import Tensor

from methods.core.predictive.base import Predictive


class Samples(Predictive):
    """The distribution of two or more `draws` [samples, rows] of the noise.

    The k-th smallest of S is the quantile at (k − 1/2)/S, with straight lines between (Hazen's rule).
    """

    def __init__(self, draws: Tensor) -> None:
        self.draws = draws.double().sort(dim=0).values
        self.mean = self.draws.mean(0)
        self.variance = self.aleatoric_variance = self.draws.var(0, correction=0)

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        return self.draws[0], self.draws[-1]

    def quantile(self, probability: float) -> Tensor:
        last = len(self.draws) - 1
        position = min(max(probability * len(self.draws) - 0.5, 0), last)
        below = min(int(position), last - 1)
        return self.draws[below].lerp(self.draws[below + 1], position - below)

    def cdf(self, y: Tensor) -> Tensor:
        count = len(self.draws)
        passed = (self.draws <= y).sum(0)
        upper = passed.clamp(1, count - 1)[None]
        low, high = self.draws.gather(0, upper - 1)[0], self.draws.gather(0, upper)[0]
        between = ((y - low) / (high - low) + passed - 0.5) / count
        return between.masked_fill(passed == 0, 0).masked_fill(passed == count, 1)

    def crps(self, y: Tensor) -> Tensor:
        """That of the empirical distribution. Sorting turns the sum over pairs into one over draws."""
        count = len(self.draws)
        weights = torch.arange(1 - count, count, 2, device=self.draws.device)[:, None]
        error = self.draws - y
        return error.abs().mean(0) - (weights * error).sum(0) / count**2
