"""What every Gaussian process here assumes: a constant mean, a kernel and Gaussian noise, from gpytorch."""

import itertools
import math
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.kernel_posterior import KernelPosterior
from methods.core.label_noise import label_variance, relative_weights
from methods.core.likelihood import MIN_STD
from methods.core.rows import Rows
from search_spaces.shared_gp import KernelConfig

# gpytorch's use of a deprecated part of torch is nothing that our users can act on.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from gpytorch import kernels, likelihoods, means
    from gpytorch.constraints import GreaterThan
    from gpytorch.kernels.kernel import dist, sq_dist
    from linear_operator import to_dense
    from linear_operator.utils.cholesky import psd_safe_cholesky

_SMOOTHNESS = {"matern32": 1.5, "matern52": 2.5}
_JITTER = 1e-6
_START_ROWS = 300
_START_LENGTHSCALES = (1, 0.3, 0.1, 0.03)
_START_NOISES = (0.9, 0.3, 0.03)


def _exp(pace: float, raw: Tensor) -> Tensor:
    return (pace * raw).exp()


def _log(pace: float, value: Tensor) -> Tensor:
    return value.log() / pace


def _on_log_scale(pace: float, floor: float = 0.0) -> Any:
    """So that a step changes a value by a factor, whatever its size. Lambdas could not be pickled."""
    return GreaterThan(floor, transform=partial(_exp, pace), inv_transform=partial(_log, pace))


class _Distances:
    """gpytorch's first asks whether the two sets of points are equal, for which a GPU's host must wait."""

    def covar_dist(
        self, x1: Tensor, x2: Tensor, diag: bool = False, square_dist: bool = False, **_: Any
    ) -> Tensor:
        if diag:
            # Only `GpPrior.variance` asks, of each point and itself.
            return x1.new_zeros(x1.shape[:-1])
        return sq_dist(x1, x2) if square_dist else dist(x1, x2)


class _Rbf(_Distances, kernels.RBFKernel):
    pass


class _Matern(_Distances, kernels.MaternKernel):
    pass


def _kernel(config: KernelConfig, inputs: int, pace: float) -> Any:
    ard = inputs if config.ard else None
    if config.kernel == "linear":
        return kernels.LinearKernel(ard_num_dims=ard, variance_constraint=_on_log_scale(pace))
    options = {"ard_num_dims": ard, "lengthscale_constraint": _on_log_scale(pace)}
    if config.kernel == "rbf":
        return _Rbf(**options)
    return _Matern(_SMOOTHNESS[config.kernel], **options)


def at_most(rows: Rows, count: int, seed: int) -> Rows:
    """A random `count` of the rows, or all of them."""
    return rows.take(np.random.default_rng(seed).permutation(len(rows))[:count])


def mean_distance(x: Tensor) -> float:
    """Between pairs of rows; 1 where no two differ."""
    distances = torch.pdist(x)
    return float(distances.mean()) if distances.any() else 1.0


def gaussian_log_density(covariance: Tensor, residual: Tensor) -> Tensor:
    """log N(residual | 0, K), per row.

    Its gradient in K is (ααᵀ − K⁻¹)/2, with α = K⁻¹ · residual. Writing the value around that constant
    matrix is much faster than differentiating through the Cholesky factor.
    """
    with torch.no_grad():
        cholesky = psd_safe_cholesky(covariance)
        inverse = torch.cholesky_inverse(cholesky)
        alpha = inverse @ residual
        slope = inverse.addr_(alpha, alpha, beta=-0.5, alpha=0.5).mT
    total = slope.flatten() @ covariance.flatten() - alpha @ residual - cholesky.diagonal().log().sum()
    return total / len(residual) + (1 - math.log(2 * math.pi)) / 2


def labels_log_evidence(covariance: Tensor, residual: Tensor, noise_variance: Tensor, rows: Batch) -> Tensor:
    """Per row, for a function of this `covariance`. A whole weight gives that of a repeated row.

    N(y | f, r)ʷ is N(y | f, r/w) times a factor that is free of f.
    """
    variance, weight = label_variance(noise_variance, rows), relative_weights(rows)
    evidence = gaussian_log_density(covariance + (variance / weight).diag(), residual)
    if rows.weight is None:
        return evidence
    return evidence + ((1 - weight) * variance.log() - weight.log()).mean() / 2


class GpPrior(nn.Module):
    """In float64, also while the rest of a method trains in float32.

    `pace` multiplies the steps that Adam takes in the logarithms of the kernel's scales and of the noise.
    """

    def __init__(self, config: KernelConfig, inputs: int, pace: float = 1.0) -> None:
        super().__init__()
        self._kernel_name = config.kernel
        self.mean = means.ConstantMean()
        self.kernel = kernels.ScaleKernel(
            _kernel(config, inputs, pace), outputscale_constraint=_on_log_scale(pace)
        )
        self.likelihood = likelihoods.GaussianLikelihood(noise_constraint=_on_log_scale(pace, MIN_STD**2))
        self.double()

    @property
    def noise_variance(self) -> Tensor:
        return self.likelihood.noise

    def covariance(self, points: Tensor, x: Tensor) -> Tensor:
        """[points, rows]. gpytorch centres both on the first, so no row of `x` affects another."""
        return to_dense(self.kernel.forward(points, x))

    def variance(self, x: Tensor) -> Tensor:
        return self.kernel.forward(x, x, diag=True)

    def cholesky(self, points: Tensor) -> Tensor:
        """L, for which LLᵀ = k(points, points)."""
        covariance = self.covariance(points, points) + _JITTER * torch.ones_like(points[:, 0]).diag()
        if not (self.training and torch.is_grad_enabled()):
            return psd_safe_cholesky(covariance)
        # A step must not wait to learn whether it failed. With this jitter, only a diverged kernel does.
        cholesky, failure = torch.linalg.cholesky_ex(covariance)
        return cholesky.masked_fill(failure != 0, math.nan)

    def whitened(self, points: Tensor, x: Tensor, cholesky: Tensor | None = None) -> Tensor:
        """a = L⁻¹k(points, x), [points, rows]. `cholesky` is L, if it is at hand."""
        cholesky = self.cholesky(points) if cholesky is None else cholesky
        return torch.linalg.solve_triangular(cholesky, self.covariance(points, x), upper=False)

    def log_evidence(self, x: Tensor, y: Tensor) -> Tensor:
        """The exact log marginal likelihood, per row."""
        return self._log_evidence(Batch(x, y))

    def _log_evidence(self, rows: Batch) -> Tensor:
        covariance = self.covariance(rows.x, rows.x)
        return labels_log_evidence(covariance, rows.y - self.mean(rows.x), self.noise_variance, rows)

    def posterior(
        self, points: Tensor, cholesky: Tensor, weights: Tensor, root: Tensor | None = None
    ) -> KernelPosterior:
        """This prior, conditioned as `KernelPosterior` describes."""
        base = self.kernel.base_kernel
        return KernelPosterior(
            kernel=self._kernel_name,
            lengthscales=base.lengthscale[0].expand(points.shape[1]) if base.has_lengthscale else None,
            signal_variance=self.kernel.outputscale,
            noise_variance=self.noise_variance,
            prior_mean=self.mean.constant,
            points=points,
            cholesky=cholesky,
            weights=weights,
            root=root,
        )

    def start_at(self, lengthscale: float, noise_variance: float) -> None:
        if self.kernel.base_kernel.has_lengthscale:
            self.kernel.base_kernel.lengthscale = lengthscale
        self.likelihood.noise = noise_variance

    @torch.no_grad()
    def start_at_best_evidence(self, rows: Rows, seed: int) -> None:
        """Try a small grid: from too long a lengthscale, descent explains a wiggly target as noise."""
        some = Batch.of(at_most(rows, _START_ROWS, seed), self.noise_variance.device, torch.float64)
        distance = mean_distance(some.x)

        def evidence(start: tuple[float, float]) -> float:
            self.start_at(*start)
            return float(self._log_evidence(some))

        starts = itertools.product([distance * share for share in _START_LENGTHSCALES], _START_NOISES)
        self.start_at(*max(starts, key=evidence))
