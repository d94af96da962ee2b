"""The one form that an exact and a sparse Gaussian process share once they are fitted."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class KernelPosterior:
    """With k = k(`points`, x), a = L⁻¹k for L = `cholesky`, and R = `root` or 0, the function at x has

        mean = `prior_mean` + aᵀ`weights`        variance = k(x, x) − aᵀa + aᵀRRᵀa

    Attributes:
        kernel: Its name, such as "rbf".
        lengthscales: [features], or None if the kernel has none.
        signal_variance: The factor on the kernel.
        noise_variance: Of the Gaussian noise on the target.
        prior_mean: A constant.
        points: The training rows or the inducing points, [points, features].
        cholesky: [points, points].
        weights: [points].
        root: Of the whitened covariance at the inducing points, [points, points].
    """

    kernel: str
    lengthscales: Tensor | None
    signal_variance: Tensor
    noise_variance: Tensor
    prior_mean: Tensor
    points: Tensor
    cholesky: Tensor
    weights: Tensor
    root: Tensor | None = None

    def slopes(self) -> Tensor:
        """α, for which the mean is the prior's plus αᵀk."""
        return torch.linalg.solve_triangular(self.cholesky.T, self.weights[:, None], upper=True)[:, 0]

    def reduction(self) -> Tensor:
        """B, for which the variance is k(x, x) − kᵀBk."""
        inverse = torch.cholesky_inverse(self.cholesky)
        if self.root is None:
            return inverse
        kept = torch.linalg.solve_triangular(self.cholesky.T, self.root, upper=True)
        return inverse - kept @ kept.T

    def mean_and_reduction(self, k: Tensor) -> tuple[Tensor, Tensor]:
        """αᵀk and kᵀBk for `k` [points, rows], with less rounding than α and B would give."""
        whitened = torch.linalg.solve_triangular(self.cholesky, k, upper=False)
        kept = 0 if self.root is None else (self.root.T @ whitened).square().sum(0)
        return self.weights @ whitened, whitened.square().sum(0) - kept
