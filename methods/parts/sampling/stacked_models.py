"""A network and its likelihood for each chain, as vectors that a sampler can move."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from methods.core.backbones import Perceptron
from methods.core.likelihood import Likelihood

# A likelihood's own parameters are no weights: a tight prior on those must not hold the noise at softplus(0).
_LIKELIHOOD_PRIOR_STD = 3.0


class StackedModels(nn.Module):
    """Every parameter has a first axis of chains. It runs with any number of vectors in their place.

    Attributes:
        sizes: Of the parameters that are sampled, in a vector's order. The likelihood's come first.
    """

    def __init__(self, output: Likelihood, network: Perceptron) -> None:
        super().__init__()
        self.output, self.network = output, network
        self._shapes = {name: value.shape[1:] for name, value in self.named_parameters()}
        # By the config, since a caller may have turned off every gradient.
        self._fixed = ["output.offset"] if getattr(output, "fixed_std", None) is not None else []
        for name in self._fixed:
            del self._shapes[name]
        self.sizes = [size.numel() for size in self._shapes.values()]

    def forward(self, x: Tensor, read: Callable[[Tensor], Any]) -> Any:
        return read(self.network(x))

    def vectors(self) -> Tensor:
        """What is sampled, [chains, weights]."""
        return torch.cat([self.get_parameter(name).detach().flatten(1) for name in self._shapes], dim=1)

    def prior_stds(self, of_weights: float) -> Tensor:
        """[weights]."""
        stds = torch.full_like(self.vectors()[0], of_weights)
        for name, part in zip(self._shapes, stds.split(self.sizes), strict=True):
            if name.startswith("output."):
                part.fill_(_LIKELIHOOD_PRIOR_STD)
        return stds

    def at(self, vectors: Tensor, x: Tensor, read: Callable[[Tensor], Any]) -> Any:
        """`read(outputs)`, while network and likelihood have each of `vectors` [samples, weights]."""
        pieces = zip(self._shapes.items(), vectors.split(self.sizes, dim=1), strict=True)
        weights = {name: piece.unflatten(1, size) for (name, size), piece in pieces}
        weights |= {name: self.get_parameter(name)[:1] for name in self._fixed}
        return torch.func.functional_call(self, weights, (x, read), tie_weights=False)
