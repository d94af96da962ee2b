"""The one form that an exact and a sparse Gaussian process share once they are fitted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from methods.core.method import Method
from search_spaces.gp import GpConfig
from search_spaces.svgp import SvgpConfig

if TYPE_CHECKING:
    from methods.gp import Gp
    from methods.svgp import Svgp


@dataclass(frozen=True)
class KernelPosterior:
    """With k = k(`points`, x), a = L⁻¹k for L = `cholesky`, and R = `root` or 0, the function at x has

    mean = prior mean + aᵀ`weights`        variance = k(x, x) − aᵀa + aᵀRRᵀa
    """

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


def plain_gp(method: Method) -> "Gp | Svgp | None":
    """The method, if it is one process on the table's own features. A subclass may predict otherwise."""
    return cast("Gp | Svgp", method) if type(method.config) in (GpConfig, SvgpConfig) else None
