"""Layers with a bounded spectral norm (Miyato et al. 2018; Gouk et al. 2021).

    W' = W / max(1, uᵀWv / bound),    u and v being W's first singular vectors

torch's `spectral_norm` fixes the norm at 1, and so would also stretch a layer that is within its bound.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from methods.core.embedding import Embedding
from search_spaces.shared import NetworkConfig
from search_spaces.space import Shape

_SETTLING_ITERATIONS = 20


class SpectralLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bound: float) -> None:
        super().__init__(inputs, outputs)
        self.bound = bound
        self.left: Tensor = nn.Buffer(torch.empty(outputs))
        self.right: Tensor = nn.Buffer(torch.empty(inputs))
        self._find_singular_vectors()

    @torch.no_grad()
    def _find_singular_vectors(self) -> None:
        left, _, right = torch.linalg.svd(self.weight, full_matrices=False)
        self.left.copy_(left[:, 0])
        self.right.copy_(right[0])

    @torch.no_grad()
    def power_iterate(self, iterations: int) -> None:
        for _ in range(iterations):
            functional.normalize(self.left @ self.weight, dim=0, out=self.right)
            functional.normalize(self.weight @ self.right, dim=0, out=self.left)

    def train(self, mode: bool = True) -> Self:
        """Power iteration underestimates the norm, so a model that is scored or saved gets the exact one."""
        if not mode:
            self._find_singular_vectors()
        return super().train(mode)

    def bounded_weight(self) -> Tensor:
        norm = self.left @ self.weight @ self.right
        return self.weight * (self.bound / norm.clamp_min(self.bound))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.bounded_weight(), self.bias)


class BoundedOperator(nn.Module):
    """The same bound for a trunk's convolution or linear layer, as an operator on inputs of one size.

    A kernel's norm as a matrix would understate it: overlapping windows add up.
    """

    def __init__(self, layer: nn.Conv2d | nn.Linear, inputs: torch.Size, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self._operate: Callable[[Tensor, Tensor], Tensor] = functional.linear
        if isinstance(layer, nn.Conv2d):
            options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
            self._operate = partial(functional.conv2d, **options)
        # The stored weight is a multiple of the one in use, so their singular vectors are the same.
        self._stored = lambda: layer.get_parameter("parametrizations.weight.original").detach()
        self.right: Tensor = nn.Buffer(_unit(torch.randn(inputs)))

    def power_iterate(self, iterations: int) -> None:
        weight = self._stored()
        for _ in range(iterations):
            with torch.enable_grad():
                right = self.right.clone().requires_grad_()
                left = self._operate(right, weight)
                (step,) = torch.autograd.grad(left, right, left.detach())
            # A weight of zeros has no direction.
            self.right.copy_(torch.where(step.any(), _unit(step), self.right))

    def train(self, mode: bool = True) -> Self:
        """An exact norm would take seconds for each layer, so a model that is scored iterates longer."""
        if self.training and not mode:
            self.power_iterate(_SETTLING_ITERATIONS)
        return super().train(mode)

    def forward(self, weight: Tensor) -> Tensor:
        return weight * (self.bound / self._operate(self.right, weight).norm().clamp_min(self.bound))


class _BoundedGain(nn.Module):
    """Batch norm stretches by at most the largest |γ| / √(running variance + ε)."""

    def __init__(self, layer: nn.BatchNorm1d | nn.BatchNorm2d, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self._variance = lambda: layer.get_buffer("running_var") + layer.eps

    def forward(self, gain: Tensor) -> Tensor:
        return gain * (self.bound / (gain * self._variance().rsqrt()).abs().max().clamp_min(self.bound))


def _unit(tensor: Tensor) -> Tensor:
    return tensor / tensor.norm()


def bound_layers(trunk: nn.Module, example: Tensor, bound: float) -> None:
    """Bound every convolution, linear layer and batch norm of `trunk`, for inputs like `example`."""
    sizes: dict[nn.Module, torch.Size] = {}

    def note_size(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        sizes[layer] = arguments[0][:1].shape

    layers = list(trunk.modules())
    hooks = [layer.register_forward_pre_hook(note_size) for layer in layers if isinstance(layer, nn.Conv2d)]
    with torch.no_grad():
        trunk.eval()(example)
    trunk.train()
    for hook in hooks:
        hook.remove()
    for layer in layers:
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer in sizes):
            operator = BoundedOperator(layer, sizes.get(layer, layer.weight.shape[1:]), bound)
            parametrize.register_parametrization(layer, "weight", operator)
            operator.power_iterate(_SETTLING_ITERATIONS)
        elif (
            isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine and layer.track_running_stats
        ):
            parametrize.register_parametrization(layer, "weight", _BoundedGain(layer, bound))


def bounded_trunk(config: NetworkConfig, shape: Shape, bound: float) -> Embedding:
    embedding, image = Embedding(config, shape), shape.image
    example = torch.zeros((1, image.channels, image.size, image.size) if image else (1, shape.features))
    bound_layers(embedding.trunk, example, bound)
    return embedding
