"""Taylor expansions of the model's moments around the observed input (Girard et al. 2003).

    first order:     propagated = ∇μᵀ S ∇μ
    second order:    also  mean = μ + tr(∇²μ S)/2,   each part of the variance = σ² + tr(∇²σ² S)/2

Both need only derivatives along the D axes of S^½, which are central differences in float64. Autograd would
not serve every model: gpytorch's Hessians are wrong at a training row, and some models stop gradients.
"""

import warnings

import torch
from torch import Tensor

from methods.core.method import Method
from methods.core.predictive.base import PredictionWarning
from methods.propagation.input_noise import InputNoise
from methods.propagation.moments import Moments, at_nodes, root
from methods.propagation.quadrature import star

# In standard deviations of a feature. A second difference needs a longer step to stay above rounding.
_SLOPE_STEP, _CURVATURE_STEP = 1e-5, 1e-3
_MOST_LENGTHSCALES = 0.2
_ROUNDING = 1e-8


def taylor1(method: Method, x: Tensor, noise: InputNoise) -> Moments:
    (mean, epistemic, aleatoric), propagated, _ = _expand(method, x, noise, _SLOPE_STEP)
    return Moments(mean, epistemic, aleatoric, propagated)


def taylor2(method: Method, x: Tensor, noise: InputNoise) -> Moments:
    centre, propagated, trace = _expand(method, x, noise, _CURVATURE_STEP)
    mean, epistemic, aleatoric = expanded = centre + trace / 2
    if (expanded[1:] < -_ROUNDING).any():
        _warn("taylor2 made some variances negative, and they were raised to 0")
    return Moments(mean, epistemic.clamp_min(0), aleatoric.clamp_min(0), propagated)


def _expand(method: Method, x: Tensor, noise: InputNoise, step: float) -> tuple[Tensor, Tensor, Tensor]:
    """The model's moments [3, rows], ∇μᵀS∇μ [rows], and each moment's tr(∇² S) [3, rows]."""
    _check_lengthscales(method, noise)
    size, axes = len(noise.columns), root(noise)
    lengths = axes.norm(dim=2, keepdim=True)
    directions = axes / lengths.clamp_min(torch.finfo(x.dtype).tiny)
    values = at_nodes(method, x, noise.columns, step * star(size, like=x), directions)
    centre, up, down = values.split([1, size, size], dim=1)
    weights = (lengths[..., 0].T / step).square()
    slopes, bends = (up[0] - down[0]) / 2, (up - centre) + (down - centre)
    return centre[:, 0], (weights * slopes.square()).sum(0), (weights * bends).sum(1)


def _check_lengthscales(method: Method, noise: InputNoise) -> None:
    posterior = method.kernel_posterior()
    if posterior is None or posterior.lengthscales is None:
        return
    stds = noise.covariance.diagonal(dim1=1, dim2=2).sqrt()
    if (stds > _MOST_LENGTHSCALES * posterior.lengthscales[list(noise.columns)]).any():
        _warn(f"Some input noise exceeds {_MOST_LENGTHSCALES} lengthscales of the kernel")


def _warn(cause: str) -> None:
    warnings.warn(
        f"{cause}: that is too much noise for a Taylor expansion. Use --propagation monte_carlo.",
        PredictionWarning,
        stacklevel=2,
    )
