from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from methods.core.predictive.base import Predictive


class ByRow(Predictive):
    """`noisy` in the rows where `is_noisy`, and exactly the `plain` prediction in the others.

    `mean`, `variance` and its `parts` are already those of the right one in each row.
    """

    def __init__(
        self,
        noisy: Predictive,
        plain: Predictive,
        is_noisy: Tensor,
        mean: Tensor,
        variance: Tensor,
        parts: dict[str, Tensor],
    ) -> None:
        self._noisy, self.plain, self._is_noisy = noisy, plain, is_noisy
        self.mean, self.variance = mean, variance
        self.keeps_to_support = plain.keeps_to_support
        self.set_parts(parts)

    @property
    def has_density(self) -> bool:
        """It is the same whichever rows are noisy. A point forecast has only its noise's."""
        return (self.plain if self.plain.has_spread else self._noisy).has_density

    def _by_row(self, ask: Callable[[Predictive], Tensor]) -> Tensor:
        if self._is_noisy.all():
            return ask(self._noisy)
        if not self._is_noisy.any():
            return ask(self.plain)
        return torch.where(self._is_noisy, ask(self._noisy), ask(self.plain))

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        lower, upper = self._by_row(lambda predictive: torch.stack(predictive.support))
        return lower, upper

    def quantile(self, probability: float) -> Tensor:
        return self._by_row(lambda predictive: predictive.quantile(probability))

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        return self._by_row(lambda predictive: predictive.quantile_table(probabilities))

    def cdf(self, y: Tensor) -> Tensor:
        return self._by_row(lambda predictive: predictive.cdf(y))

    def mass(self, y: Tensor) -> Tensor:
        return self._by_row(lambda predictive: predictive.mass(y))

    def crps(self, y: Tensor) -> Tensor:
        return self._by_row(lambda predictive: predictive.crps(y))

    def log_density(self, y: Tensor) -> Tensor:
        return self._by_row(lambda predictive: predictive.log_density(y))

    def log_mgf(self, t: float) -> Tensor:
        return self._by_row(lambda predictive: predictive.log_mgf(t))

    def central_level(self, y: Tensor) -> Tensor:
        return self._by_row(lambda predictive: predictive.central_level(y))

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        lower, upper = self._by_row(lambda predictive: torch.stack(predictive.interval(level)))
        return lower, upper

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Both read the same random numbers, so a row's draws do not depend on which others are noisy."""
        before = rng.bit_generator.state

        def draws(predictive: Predictive) -> Tensor:
            rng.bit_generator.state = before
            return predictive.sample(count, rng)

        return self._by_row(draws)


class Propagated(ByRow):
    """It always has a spread, so that every chunk of a table gives the same columns.

    A point forecast's is 0 in a row without noise.
    """

    def __init__(
        self, noisy: Predictive, plain: Predictive, is_noisy: Tensor, mean: Tensor, parts: dict[str, Tensor]
    ) -> None:
        super().__init__(noisy, plain, is_noisy, mean, torch.stack([*parts.values()]).sum(0), parts)
