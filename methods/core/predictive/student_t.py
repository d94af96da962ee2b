import math
from collections.abc import Sequence

import numpy as np
from scipy import special
from torch import Tensor

from methods.core.predictive.base import Predictive
from methods.core.predictive.family import Family, by_scipy


def _log_beta_with_half(value: Tensor) -> Tensor:
    """log B(1/2, value)."""
    return 0.5 * math.log(math.pi) + value.lgamma() - (value + 0.5).lgamma()


def student_log_density(error: Tensor, scale: Tensor, df: Tensor) -> Tensor:
    normaliser = _log_beta_with_half(df / 2) + (df.sqrt() * scale).log()
    return -(df + 1) / 2 * ((error / scale).square() / df).log1p() - normaliser


class StudentT(Family):
    """A Student t with `df` > 2 degrees of freedom, whose variance is the sum of the parts."""

    def __init__(self, mean: Tensor, epistemic: Tensor, aleatoric: Tensor, df: Tensor) -> None:
        self.mean, self.df = mean.double(), df.double()
        self.epistemic_variance, self.aleatoric_variance = epistemic.double(), aleatoric.double()
        self.variance = self.epistemic_variance + self.aleatoric_variance
        self.parameters = (self.mean, self.epistemic_variance, self.aleatoric_variance, self.df)
        self.scale = (self.variance * (self.df - 2) / self.df).sqrt()

    # Stored models keep the draws that they gave.
    sample = Predictive.sample

    def icdf(self, probability: Tensor) -> Tensor:
        return self.mean + self.scale * by_scipy(special.stdtrit, self.df, probability)

    def near_quantile(self, z: Tensor) -> Tensor:
        df = self.df
        return self.mean + self.scale * z.sign() * (df * (z.square() / (df - 0.5)).expm1()).sqrt()

    def quantile(self, probability: float) -> Tensor:
        return self.quantile_table([probability])[0]

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        """Each inversion is slow, and rows often share their degrees of freedom."""
        distinct, of_row = np.unique(self.df.numpy(force=True), return_inverse=True)
        standard = special.stdtrit(distinct, np.array(probabilities)[:, None])[:, of_row]
        return self.mean + self.scale * self.mean.new_tensor(standard)

    def cdf(self, y: Tensor) -> Tensor:
        return by_scipy(special.stdtr, self.df, (y - self.mean) / self.scale)

    def log_density(self, y: Tensor) -> Tensor:
        return student_log_density(y - self.mean, self.scale, self.df)

    def crps(self, y: Tensor) -> Tensor:
        """Exact (Jordan, Krüger and Lerch 2019)."""
        df, error = self.df, y - self.mean
        peak = self.log_density(y).exp() * (df * self.scale.square() + error.square())
        betas = (_log_beta_with_half(df - 0.5) - 2 * _log_beta_with_half(df / 2)).exp()
        return error * (2 * self.cdf(y) - 1) + 2 * (peak - self.scale * df.sqrt() * betas) / (df - 1)
