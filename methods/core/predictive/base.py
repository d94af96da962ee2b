"""The one interface that metrics, intervals and predictions are written against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

LEAST_PROBABILITY = 1e-15
_MGF_QUANTILES = 200
# Samples interpolate between the quantiles at evenly spaced normal scores, out to this one.
_SAMPLING_REACH = 4.5
_SAMPLING_STEPS = 180
PARTS = ("epistemic_variance", "aleatoric_variance", "propagated_variance")


class PredictionWarning(UserWarning):
    """A limit of a prediction that the user should be told in these words."""


class Predictive(ABC):
    """A distribution for each row, in float64. Tensors are [rows] unless a method says otherwise.

    A subclass sets `mean` and `variance`, and defines `quantile`, `cdf` and `crps`. The rest has defaults.
    """

    mean: Tensor
    variance: Tensor
    # Where a method has parts, they sum to `variance`.
    epistemic_variance: Tensor | None = None
    aleatoric_variance: Tensor | None = None
    propagated_variance: Tensor | None = None
    has_spread = True
    # True of a family that is made for the target's kind, such as a gamma, and of whatever mixes one in.
    keeps_to_support = False

    @property
    def has_intervals(self) -> bool:
        return self.has_spread

    @property
    def has_density(self) -> bool:
        """Quantiles and samples have none, and so no NLL."""
        return type(self).log_density is not Predictive.log_density

    @property
    def parts(self) -> dict[str, Tensor]:
        """Those of `PARTS` that it has."""
        return {name: getattr(self, name) for name in PARTS if getattr(self, name) is not None}

    def set_parts(self, parts: dict[str, Tensor]) -> None:
        for name in PARTS:
            setattr(self, name, parts.get(name))

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        """The bounds that no quantile or sample passes. They are infinite where there is none."""
        return torch.full_like(self.mean, -math.inf), torch.full_like(self.mean, math.inf)

    @abstractmethod
    def quantile(self, probability: float) -> Tensor: ...

    @abstractmethod
    def cdf(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def crps(self, y: Tensor) -> Tensor:
        """The continuous ranked probability score, E|Y − y| − E|Y − Y'|/2."""

    def mass(self, y: Tensor) -> Tensor:
        """P(Y = y), which `cdf` includes. It is 0 but for a count, or at a bound that targets touch."""
        return torch.zeros_like(self.mean + y)

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        """[probabilities, rows]. Where each quantile takes a search, these may be approximate."""
        return torch.stack([self.quantile(probability) for probability in probabilities])

    def rough_crps(self, y: Tensor) -> Tensor:
        """Good enough to choose an epoch, where the exact score would cost a large share of training."""
        return self.crps(y)

    def log_density(self, y: Tensor) -> Tensor:
        """Where `y` has a mass, the logarithm of that. It is NaN unless `has_density`."""
        return torch.full_like(self.mean + y, math.nan)

    def log_mgf(self, t: float) -> Tensor:
        """log E[exp(tY)], for a target that was modelled as its logarithm.

        With no closed form it averages evenly spaced quantiles. That cuts off the tails, which can make
        it infinite.
        """
        values = torch.stack([self.quantile((step + 0.5) / _MGF_QUANTILES) for step in range(_MGF_QUANTILES)])
        return (t * values).logsumexp(0) - math.log(_MGF_QUANTILES)

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        """The central interval that holds `level` of the probability."""
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def central_level(self, y: Tensor) -> Tensor:
        """The level of the narrowest central interval that holds `y`."""
        return (2 * self.cdf(y) - 1).abs()

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Independent draws, [count, rows], by inverse transform sampling.

        Each row takes its numbers from `rng` in turn, so cutting a table into chunks changes no draw.
        """
        scores = torch.linspace(-_SAMPLING_REACH, _SAMPLING_REACH, _SAMPLING_STEPS + 1, dtype=torch.float64)
        table = torch.stack([self.quantile(p) for p in torch.special.ndtr(scores).tolist()])
        normal = table.new_tensor(rng.standard_normal((len(self.mean), count))).T
        return interpolate(table, (normal / _SAMPLING_REACH + 1) / 2)


def interpolate(table: Tensor, share: Tensor) -> Tensor:
    """Read each row's `table` [entries, rows] linearly, at a `share` [points, rows] of its length."""
    steps = len(table) - 1
    position = share.clamp(0, 1) * steps
    below = position.long().clamp_max(steps - 1)
    return table.gather(0, below).lerp(table.gather(0, below + 1), position - below)


def read_between(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Each row's `values` at `x` [points, rows], linear between its rising `knots` [knots, rows]."""
    knots, values = knots.T.contiguous(), values.T.expand(len(x.T), -1)
    above = torch.searchsorted(knots, x.T.contiguous()).clamp(1, knots.shape[1] - 1)
    low, high = knots.gather(1, above - 1), knots.gather(1, above)
    share = ((x.T - low) / (high - low)).nan_to_num().clamp(0, 1)
    return values.gather(1, above - 1).lerp(values.gather(1, above), share).T


class Point(Predictive):
    """A forecast with no spread. `mean` may have leading dimensions."""

    has_spread = False

    def __init__(self, mean: Tensor) -> None:
        self.mean = mean.double()
        self.variance = torch.zeros_like(self.mean)

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.mean

    def quantile(self, probability: float) -> Tensor:
        return self.mean

    def cdf(self, y: Tensor) -> Tensor:
        return (y >= self.mean).double()

    def log_mgf(self, t: float) -> Tensor:
        return t * self.mean

    def crps(self, y: Tensor) -> Tensor:
        return (y - self.mean).abs()
