"""A predictive from another, by a rising map of the target: a change of units, for one."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from methods.core.predictive.base import Predictive

LEAST_STD = 1e-12


class Transformed(Predictive):
    """The distribution of g(Z), where Z follows `base` and g rises. Each row may have its own g.

    Quantiles, intervals, the cdf, the density, the support and samples all follow from g, so they agree.
    A subclass gives g, and the moments and CRPS, which have no general form.
    """

    def __init__(self, base: Predictive) -> None:
        self.base = base
        self.has_spread, self.keeps_to_support = base.has_spread, base.keeps_to_support

    @abstractmethod
    def forward(self, z: Tensor) -> Tensor:
        """g(z), for `z` [..., rows]."""

    @abstractmethod
    def inverse(self, y: Tensor) -> Tensor:
        """The z for which g(z) = `y`."""

    @abstractmethod
    def log_slope(self, y: Tensor) -> Tensor:
        """log g′(z), where g(z) = `y`."""

    @property
    def has_intervals(self) -> bool:
        return self.base.has_intervals

    @property
    def has_density(self) -> bool:
        return self.base.has_density

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        lower, upper = self.base.support
        return self.forward(lower), self.forward(upper)

    def quantile(self, probability: float) -> Tensor:
        return self.forward(self.base.quantile(probability))

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        return self.forward(self.base.quantile_table(probabilities))

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        lower, upper = self.base.interval(level)
        return self.forward(lower), self.forward(upper)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.forward(self.base.sample(count, rng))

    def cdf(self, y: Tensor) -> Tensor:
        return self.base.cdf(self.inverse(y))

    def mass(self, y: Tensor) -> Tensor:
        return self.base.mass(self.inverse(y))

    def central_level(self, y: Tensor) -> Tensor:
        return self.base.central_level(self.inverse(y))

    def log_density(self, y: Tensor) -> Tensor:
        return self.base.log_density(self.inverse(y)) - self.log_slope(y)


class Affine(Transformed):
    """The distribution of `shift + scale · (Z − centre)`. Each is a number or [rows], with scale > 0."""

    def __init__(
        self, base: Predictive, shift: float | Tensor, scale: float | Tensor, centre: float | Tensor = 0.0
    ) -> None:
        super().__init__(base)
        self._shift, self._scale, self._centre = shift, scale, centre
        self.mean = self.forward(base.mean)
        self.variance = scale**2 * base.variance
        self.set_parts({name: scale**2 * part for name, part in base.parts.items()})

    @classmethod
    def with_moments(cls, base: Predictive, mean: Tensor, std: Tensor) -> Self:
        """The shape of `base`, at another `mean` and a positive `std`."""
        affine = cls(base, mean, std / base.variance.sqrt().clamp_min(LEAST_STD), centre=base.mean)
        # It differs only in a row where `base` has no spread to stretch.
        affine.variance = std.square()
        return affine

    def forward(self, z: Tensor) -> Tensor:
        return self._shift + self._scale * (z - self._centre)

    def inverse(self, y: Tensor) -> Tensor:
        return self._centre + (y - self._shift) / self._scale

    def log_slope(self, y: Tensor) -> Tensor:
        return torch.as_tensor(self._scale, dtype=torch.float64).log()

    def crps(self, y: Tensor) -> Tensor:
        return self._scale * self.base.crps(self.inverse(y))

    def rough_crps(self, y: Tensor) -> Tensor:
        return self._scale * self.base.rough_crps(self.inverse(y))

    def log_mgf(self, t: float) -> Tensor:
        # A t for each row broadcasts as a number does.
        stretched = cast(float, t * self._scale)
        return t * self._shift - stretched * self._centre + self.base.log_mgf(stretched)
