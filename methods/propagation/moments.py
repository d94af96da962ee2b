"""What the rules read of a model, and what they work out."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from methods.core.method import Method
from methods.core.predictive.base import Predictive
from methods.propagation.input_noise import InputNoise

_POINTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Moments:
    """By the law of total variance, each [rows], with E and Var over the noisy input:

    mean = E[μ]      epistemic, aleatoric = E[that part of σ²]      propagated = Var[μ]
    """

    mean: Tensor
    epistemic: Tensor
    aleatoric: Tensor
    propagated: Tensor

    @classmethod
    def weighted(cls, values: Tensor, weights: Tensor) -> Self:
        """From `values` [3, nodes, rows], as `at_nodes` gives them, and `weights` [nodes] that sum to 1."""
        mean, epistemic, aleatoric = weights @ values
        return cls(mean, epistemic, aleatoric, weights @ (values[0] - mean).square())


def moments_of(predictive: Predictive) -> Tensor:
    """[3, rows]: the mean, the epistemic and the aleatoric variance. An undivided variance is aleatoric."""
    zero, parts = torch.zeros_like(predictive.mean), predictive.parts
    aleatoric = parts.get("aleatoric_variance", zero) if parts else predictive.variance
    return torch.stack([predictive.mean, parts.get("epistemic_variance", zero), aleatoric])


def at_nodes(method: Method, x: Tensor, columns: tuple[int, ...], nodes: Tensor, axes: Tensor) -> Tensor:
    """`moments_of` the model, [3, nodes, rows], with each row's `columns` moved by `nodes @ axes`.

    `nodes` is [nodes, columns] and `axes` is [rows, columns, columns].
    """
    index = torch.tensor(columns, device=x.device)
    rows = max(1, _POINTS_AT_ONCE // len(nodes))
    values = x.new_empty(3, len(nodes), len(x))
    for block, some_x, some_axes in zip(values.split(rows, 2), x.split(rows), axes.split(rows), strict=True):
        points = some_x[:, None].repeat(1, len(nodes), 1).index_add_(2, index, nodes @ some_axes)
        found = [moments_of(method.predict(some)) for some in points.flatten(0, 1).split(_POINTS_AT_ONCE)]
        block.copy_(torch.cat(found, 1).unflatten(1, points.shape[:2]).mT)
    return values


def root(noise: InputNoise) -> Tensor:
    """The covariance's symmetric square root. Unlike Cholesky's, it exists for a singular matrix."""
    values, vectors = torch.linalg.eigh(noise.covariance)
    return vectors * values.clamp_min(0).sqrt()[:, None] @ vectors.mT
