"""From a rule's name to the prediction at a noisy input."""

from collections.abc import Callable

import torch
from torch import Tensor

from methods.core.method import Method
from methods.core.predictive.base import Predictive
from methods.core.predictive.by_row import Propagated
from methods.core.predictive.normal import Normal
from methods.propagation.input_noise import InputNoise
from methods.propagation.mixing import is_gaussian, mix, stretched_from_bound
from methods.propagation.moment_matching import moment_matching
from methods.propagation.moments import Moments, moments_of
from methods.propagation.monte_carlo import at_draws, standard_draws
from methods.propagation.quadrature import gauss_hermite, unscented
from methods.propagation.taylor import taylor1, taylor2
from search_spaces.propagation import Rule, refusal
from search_spaces.target import TargetScale

_MOMENT_RULES: dict[Rule, Callable[[Method, Tensor, InputNoise], Moments]] = {
    "taylor1": taylor1,
    "taylor2": taylor2,
    "moment_matching": moment_matching,
    "gauss_hermite": gauss_hermite,
    "unscented": unscented,
}


@torch.no_grad()
def propagate(method: Method, x: Tensor, noise: InputNoise, rule: Rule) -> Predictive:
    """The standardised target's distribution, if the true features are `x` [rows, features] plus `noise`."""
    reason = refusal(rule, method.config, len(noise.columns))
    if reason:
        raise ValueError(reason)
    plain, scale = method.predict(x), method.shape.target
    if rule == "monte_carlo":
        values = at_draws(method, x, noise)
        means, epistemic, aleatoric = values
        moments = Moments.weighted(values, x.new_full((len(means),), 1 / len(means)))
        noisy = _mix(plain, means, epistemic + aleatoric, scale)
    else:
        moments = _MOMENT_RULES[rule](method, x, noise)
        noisy = _with_gaussian_shift(plain, moments, scale)

    is_noisy = noise.covariance.flatten(1).any(1)
    found = torch.stack([moments.mean, moments.epistemic, moments.aleatoric])
    mean, epistemic, aleatoric = found.where(is_noisy, moments_of(plain))
    parts = {"propagated_variance": moments.propagated.where(is_noisy, 0)}
    if plain.epistemic_variance is not None:
        parts["epistemic_variance"] = epistemic
    if plain.aleatoric_variance is not None or (plain.has_spread and not plain.parts):
        parts["aleatoric_variance"] = aleatoric
    return Propagated(noisy, plain, is_noisy, mean, parts)


def _mix(plain: Predictive, means: Tensor, variances: Tensor, scale: TargetScale) -> Predictive:
    if plain.keeps_to_support and scale.support.has_masses:
        return stretched_from_bound(plain, means, scale)
    return mix(plain, means, variances)


def _with_gaussian_shift(plain: Predictive, moments: Moments, scale: TargetScale) -> Predictive:
    """The model's own shape, plus Gaussian noise of the propagated variance."""
    own = moments.epistemic + moments.aleatoric
    if is_gaussian(plain):
        return Normal(moments.mean, aleatoric=own, propagated=moments.propagated)
    means = moments.mean + moments.propagated.sqrt() * standard_draws(1, None, seed=0).to(own)
    return _mix(plain, means, own.expand_as(means), scale)
