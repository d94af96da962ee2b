"""Families whose values start at 0, and the hurdle that gives them a mass at a bound."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import torch
from scipy import special
from torch import Tensor, distributions
from torch.special import log_ndtr, ndtr, ndtri

from methods.core.predictive.base import LEAST_PROBABILITY
from methods.core.predictive.family import Family, by_scipy

_TINY = 1e-300
# Takahasi and Mori's double exponential rule, for an integral from 0 to infinity.
_QUADRATURE_STEP, _QUADRATURE_REACH = 0.15, 3.15
# Whole numbers in float64 end at 2⁵³.
_MOST_BISECTIONS = 64
_SUMMED_COUNTS, _NEGLIGIBLE_TAIL = 96, 1e-13


def _half_step_ratio(shape: Tensor) -> Tensor:
    """Γ(shape + ½) / Γ(shape)."""
    return ((shape + 0.5).lgamma() - shape.lgamma()).exp()


def _near_gamma_quantile(shape: Tensor, z: Tensor) -> Tensor:
    """At scale 1: Wilson and Hilferty's cube, or the power law that holds near 0."""
    cube = shape * (1 - 1 / (9 * shape) + z / (3 * shape.sqrt())) ** 3
    return cube.maximum(((log_ndtr(z) + (shape + 1).lgamma()) / shape).exp()).clamp_min(_TINY)


class Body(Family):
    """A family that is built from a location and a dispersion, and has a closed-form CRPS."""

    upper = math.inf

    def __init__(self, location: Tensor, dispersion: Tensor) -> None:
        self.parameters = torch.broadcast_tensors(location.double(), dispersion.double())
        self._distribution = self.distribution(*self.parameters)
        self.mean = self._distribution.mean
        self.variance = self.aleatoric_variance = self._distribution.variance

    @staticmethod
    @abstractmethod
    def distribution(location: Tensor, dispersion: Tensor) -> distributions.Distribution: ...

    @property
    @abstractmethod
    def spread(self) -> Tensor:
        """E|Y − Y'| / 2."""

    @abstractmethod
    def _shortfall(self, y: Tensor) -> Tensor:
        """E[(mean − Y) · 1(Y ≤ y)]."""

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(self.mean), torch.full_like(self.mean, self.upper)

    def log_density(self, y: Tensor) -> Tensor:
        inside = (y > 0) & (y < self.upper)
        return self._distribution.log_prob(y.where(inside, 0.5)).where(inside, -math.inf)

    def distance(self, y: Tensor) -> Tensor:
        """E|Y − y|."""
        return (y - self.mean) * (2 * self.cdf(y) - 1) + 2 * self._shortfall(y)

    def crps(self, y: Tensor) -> Tensor:
        return self.distance(y) - self.spread


class LogNormal(Body):
    """From its median, and its std over its mean."""

    _distribution: distributions.LogNormal

    @staticmethod
    def distribution(location: Tensor, dispersion: Tensor) -> distributions.LogNormal:
        return distributions.LogNormal(
            location.log(), dispersion.square().log1p().sqrt(), validate_args=False
        )

    def _z(self, y: Tensor) -> Tensor:
        return (y.clamp_min(0).log() - self._distribution.loc) / self._distribution.scale

    def cdf(self, y: Tensor) -> Tensor:
        return ndtr(self._z(y))

    def near_quantile(self, z: Tensor) -> Tensor:
        return (self._distribution.loc + self._distribution.scale * z).exp()

    def icdf(self, probability: Tensor) -> Tensor:
        return self.near_quantile(ndtri(probability))

    @property
    def spread(self) -> Tensor:
        return self.mean * (self._distribution.scale / 2).erf()

    def _shortfall(self, y: Tensor) -> Tensor:
        z = self._z(y)
        return self.mean * (ndtr(z) - ndtr(z - self._distribution.scale))


class Gamma(Body):
    """From its mean, and its std over its mean."""

    _distribution: distributions.Gamma

    @staticmethod
    def distribution(location: Tensor, dispersion: Tensor) -> distributions.Gamma:
        shape = dispersion**-2
        return distributions.Gamma(shape, shape / location, validate_args=False)

    def cdf(self, y: Tensor) -> Tensor:
        gamma = self._distribution
        return by_scipy(special.gammainc, gamma.concentration, gamma.rate * y.clamp_min(0))

    def icdf(self, probability: Tensor) -> Tensor:
        gamma = self._distribution
        return by_scipy(special.gammaincinv, gamma.concentration, probability) / gamma.rate

    def near_quantile(self, z: Tensor) -> Tensor:
        return _near_gamma_quantile(self._distribution.concentration, z) / self._distribution.rate

    @property
    def spread(self) -> Tensor:
        gamma = self._distribution
        return _half_step_ratio(gamma.concentration) / (math.sqrt(math.pi) * gamma.rate)

    def _shortfall(self, y: Tensor) -> Tensor:
        return y * self.log_density(y).exp() / self._distribution.rate


class Beta(Body):
    """From its mean, and 1/√(α + β)."""

    _distribution: distributions.Beta
    upper = 1.0

    @staticmethod
    def distribution(location: Tensor, dispersion: Tensor) -> distributions.Beta:
        total = dispersion**-2
        return distributions.Beta(location * total, (1 - location) * total, validate_args=False)

    @property
    def _shapes(self) -> tuple[Tensor, Tensor]:
        return self._distribution.concentration1, self._distribution.concentration0

    def cdf(self, y: Tensor) -> Tensor:
        return by_scipy(special.betainc, *self._shapes, y.clamp(0, 1))

    def icdf(self, probability: Tensor) -> Tensor:
        return by_scipy(special.betaincinv, *self._shapes, probability)

    def near_quantile(self, z: Tensor) -> Tensor:
        """It is A/(A + B) for two gammas, which share the score by their logarithms' variances."""
        a, b = self._shapes
        share = a.polygamma(1) / (a.polygamma(1) + b.polygamma(1))
        rising = _near_gamma_quantile(a, share.sqrt() * z)
        return rising / (rising + _near_gamma_quantile(b, -(1 - share).sqrt() * z))

    @property
    def spread(self) -> Tensor:
        a, b = self._shapes
        ratios = _half_step_ratio(a) * _half_step_ratio(b) / _half_step_ratio(a + b)
        return ratios / (math.sqrt(math.pi) * (a + b))

    def _shortfall(self, y: Tensor) -> Tensor:
        a, b = self._shapes
        return y * (1 - y) * self.log_density(y).exp() / (a + b)


class NegativeBinomial(Body):
    """From its mean μ and a dispersion d: the variance is μ + (dμ)². Its `log_density` is of the mass."""

    _distribution: distributions.NegativeBinomial
    discrete = True

    def __init__(self, location: Tensor, dispersion: Tensor) -> None:
        super().__init__(location, dispersion)
        self._size = self._distribution.total_count

    @staticmethod
    def distribution(location: Tensor, dispersion: Tensor) -> distributions.NegativeBinomial:
        size = dispersion**-2
        return distributions.NegativeBinomial(size, logits=(location / size).log(), validate_args=False)

    def log_density(self, y: Tensor) -> Tensor:
        is_count = (y >= 0) & (y.frac() == 0)
        return self._distribution.log_prob(y.where(is_count, 0)).where(is_count, -math.inf)

    def mass(self, y: Tensor) -> Tensor:
        return self.log_density(y).exp()

    @functools.cached_property
    def _first_cdfs(self) -> Tensor:
        """At the first counts, [..., counts]. Each mass follows from the one before."""
        size, mean = self._size.detach()[..., None], self.mean.detach()[..., None]
        counts = torch.arange(_SUMMED_COUNTS, dtype=mean.dtype, device=mean.device)
        ratios = (size + (counts - 1)).div_(counts).mul_(mean / (size + mean))
        ratios[..., :1] = (-size * (mean / size).log1p()).exp()
        return ratios.cumprod_(-1).cumsum_(-1).clamp_max_(1)

    def cdf(self, y: Tensor) -> Tensor:
        """A sum of masses where that serves, as the incomplete beta function costs many times more."""
        count, size, mean = torch.broadcast_tensors(y.floor().clamp(0, 1 / _TINY), self._size, self.mean)
        place = count.nan_to_num().clamp_max(_SUMMED_COUNTS - 1).long()
        found = self._first_cdfs.expand(*count.shape, -1).gather(-1, place[..., None])[..., 0]
        beyond = (count != place) & (found < 1 - _NEGLIGIBLE_TAIL)
        if beyond.any():
            size, mean = size[beyond], mean[beyond]
            found[beyond] = by_scipy(special.betainc, size, count[beyond] + 1, size / (size + mean))
        return found * (y >= 0)

    def icdf(self, probability: Tensor) -> Tensor:
        """By bisection, within Cantelli's inequality."""
        std, odds = self.variance.sqrt(), probability / (1 - probability).clamp_min(LEAST_PROBABILITY)
        low = (self.mean - std / odds.sqrt()).floor().clamp_min(0) - 1
        high = (self.mean + std * odds.sqrt()).ceil()
        for _ in range(_MOST_BISECTIONS):
            if not (high - low > 1).any():
                break
            middle = ((low + high) / 2).ceil()
            below = self.cdf(middle) < probability
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        return high

    def near_quantile(self, z: Tensor) -> Tensor:
        return _near_gamma_quantile(self.mean.square() / self.variance, z) * self.variance / self.mean

    @functools.cached_property
    def spread(self) -> Tensor:
        """∫(1 − |φ(t)|²) / (2πs²) ds, with the characteristic function φ and s = tan(t/2).

        The closed form needs a hypergeometric function, which overflows at large counts.
        """
        steps = torch.arange(
            -_QUADRATURE_REACH, _QUADRATURE_REACH + 1e-9, _QUADRATURE_STEP, dtype=torch.float64
        )
        steps, size = steps.to(self.mean).reshape(-1, *[1] * self.mean.dim()), self._size
        s = (1 + 4 * self.variance * (1 + 1 / size)).rsqrt() * (math.pi / 2 * steps.sinh()).exp()
        lost = -(-size * (4 * self.variance / size / (1 + s**-2)).log1p()).expm1()
        return (lost / s * steps.cosh()).sum(0) * _QUADRATURE_STEP / 4

    def _shortfall(self, y: Tensor) -> Tensor:
        count = y.floor()
        return self.mass(count) * (count + self._size) * self.mean / self._size


class Hurdle(Family):
    """0 with probability `at_zero`, 1 with `at_one`, and else the `body`. A count's body starts at 1."""

    def __init__(self, body: Body, at_zero: Tensor, at_one: Tensor) -> None:
        self._body, self.discrete, self._start = body, body.discrete, float(body.discrete)
        self.parameters = at_zero, at_one = at_zero.double(), at_one.double()
        self._inside = inside = (1 - at_zero - at_one).clamp_min(_TINY)
        self._body_mean = body_mean = body.mean + self._start
        self.mean = inside * body_mean + at_one
        between = inside * (at_zero * body_mean**2 + at_one * (1 - body_mean) ** 2) + at_zero * at_one
        self.variance = self.aleatoric_variance = inside * body.variance + between

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(self._body.map(change), *map(change, self.parameters))

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        return self._body.support

    def cdf(self, y: Tensor) -> Tensor:
        at_zero, at_one = self.parameters
        below = at_zero * (y >= 0) + self._inside * self._body.cdf(y - self._start) + at_one * (y >= 1)
        return below.clamp_max(1)

    def _mass_at_ends(self, y: Tensor) -> Tensor:
        at_zero, at_one = self.parameters
        return at_zero * (y == 0) + at_one * (y == 1)

    def mass(self, y: Tensor) -> Tensor:
        return self._mass_at_ends(y) + self._inside * self._body.mass(y - self._start)

    def log_density(self, y: Tensor) -> Tensor:
        inside = self._inside.log() + self._body.log_density(y - self._start)
        return inside.logaddexp(self._mass_at_ends(y).log())

    def icdf(self, probability: Tensor) -> Tensor:
        at_zero, at_one = self.parameters
        within = ((probability - at_zero) / self._inside).clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        inside = self._body.icdf(within) + self._start
        return inside.masked_fill(probability <= at_zero, 0).masked_fill(probability > 1 - at_one, 1)

    def near_quantile(self, z: Tensor) -> Tensor:
        return self._body.near_quantile(z) + self._start

    def crps(self, y: Tensor) -> Tensor:
        (at_zero, at_one), inside, body_mean = self.parameters, self._inside, self._body_mean
        distance = at_zero * y.abs() + at_one * (y - 1).abs() + inside * self._body.distance(y - self._start)
        between = inside * (at_zero * body_mean + at_one * (1 - body_mean)) + at_zero * at_one
        return distance - inside.square() * self._body.spread - between
