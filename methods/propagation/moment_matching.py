"""The exact moments of a Gaussian process at a Gaussian input (Quiñonero-Candela et al. 2003).

With ψ = E[k] and C = Cov[k] over the input, and α and B as in `KernelPosterior`:

    mean = prior mean + αᵀψ      propagated = αᵀCα      epistemic = s² − ψᵀBψ − tr(BC)

For an RBF kernel of variance s², measure in lengthscales and along the eigenvectors of the input's
covariance, whose eigenvalues are λ. With uⱼ the input's mean less point j, and sums over the features:

    ψⱼ = s² exp(−½ Σ [log(1 + λ) + uⱼ²/(1 + λ)])
    Cⱼₖ = ψⱼψₖ expm1(Σ [log(1 + λ) − ½ log(1 + 2λ) + λ/(1 + 2λ) · (uⱼuₖ − ½ (uⱼ² + uₖ²) λ/(1 + λ))])

That is the usual Ψ₂ − Ψ₁Ψ₁ᵀ, without a subtraction whose rounding α and B would magnify.
"""

import warnings

import torch
from torch import Tensor

from methods.core.kernel_posterior import KernelPosterior
from methods.core.method import Method
from methods.core.predictive.base import PredictionWarning
from methods.propagation.input_noise import InputNoise
from methods.propagation.moments import Moments
from methods.propagation.quadrature import gauss_hermite, unscented
from search_spaces.propagation import MOST_GRID_COLUMNS

# Of C, which is [rows, points, points]: few enough to stay in cache.
_NUMBERS_AT_ONCE = 1 << 18
# Beyond it ψⱼψₖ has underflowed, and 0 · ∞ would be NaN.
_MOST_EXPONENT = 300.0


def moment_matching(method: Method, x: Tensor, noise: InputNoise) -> Moments:
    """In closed form where the model has one, and otherwise by quadrature, with a warning."""
    posterior = method.kernel_posterior()
    if posterior and posterior.kernel == "rbf":
        return _rbf_moments(posterior, x, noise)
    if method.config.function_class == "linear" or (posterior and posterior.kernel == "linear"):
        # The mean is linear and the variance quadratic, so these points are exact.
        return unscented(method, x, noise)
    quadrature = gauss_hermite if len(noise.columns) <= MOST_GRID_COLUMNS else unscented
    warnings.warn(
        "moment_matching is exact only for a Gaussian process with an rbf or linear kernel, so this model's "
        f"moments come from the quadrature {quadrature.__name__}.",
        PredictionWarning,
        stacklevel=2,
    )
    return quadrature(method, x, noise)


def _rbf_moments(posterior: KernelPosterior, x: Tensor, noise: InputNoise) -> Moments:
    lengthscales, signal_variance = posterior.lengthscales, posterior.signal_variance
    assert lengthscales is not None
    noisy = list(noise.columns)
    exact = [column for column in range(x.shape[1]) if column not in noisy]
    points = posterior.points / lengthscales
    values, vectors = torch.linalg.eigh(noise.covariance / lengthscales[noisy].outer(lengthscales[noisy]))
    alpha, reduction = posterior.slopes(), posterior.reduction()

    rows = max(1, _NUMBERS_AT_ONCE // (len(points) * max(points.shape)))
    psi = x.new_empty(len(x), len(points))
    propagated, trace = x.new_empty(2, len(x))
    for start in range(0, len(x), rows):
        block = slice(start, start + rows)
        offsets = (x[block] / lengthscales)[:, None] - points
        spread = values[block, None].clamp_min(0)
        u = offsets[..., noisy] @ vectors[block]
        exponent = offsets[..., exact].square().sum(2) + (spread.log1p() + u.square() / (1 + spread)).sum(2)
        psi[block] = signal_variance * (-exponent / 2).exp()
        relative = _relative_covariance(u, spread)
        propagated[block] = _quadratic(relative, alpha * psi[block])
        trace[block] = _quadratic(relative.mul_(reduction), psi[block])
    mean, reduced = posterior.mean_and_reduction(psi.T)
    return Moments(
        mean=posterior.prior_mean + mean,
        epistemic=(signal_variance - reduced - trace).clamp_min(0),
        aleatoric=posterior.noise_variance.expand(len(x)),
        propagated=propagated.clamp_min(0),
    )


def _relative_covariance(u: Tensor, spread: Tensor) -> Tensor:
    """Cⱼₖ/ψⱼψₖ [rows, points, points], from `u` [rows, points, columns] and λ [rows, 1, columns]."""
    share = spread / (1 + 2 * spread)
    own = spread.log1p() - (2 * spread).log1p() / 2 - u.square() * share * spread / (1 + spread)
    own = own.sum(2, keepdim=True) / 2
    ones = torch.ones_like(own)
    # One product gives all three terms, so the large matrix is written once.
    exponent = torch.cat([u * share, own, ones], 2) @ torch.cat([u, ones, own], 2).mT
    return exponent.clamp_max_(_MOST_EXPONENT).expm1_()


def _quadratic(matrices: Tensor, vectors: Tensor) -> Tensor:
    return ((vectors[:, None] @ matrices)[:, 0] * vectors).sum(1)
